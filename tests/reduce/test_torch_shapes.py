"""PyTorch programs shrink their shapes, by the passes that IR does."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import irrun
from irrun._graph import storage
from irrun._graph.program import arguments_of, role_of, signature_of
from planted import Lambda, Unary, faulty, targets


def kinds(program):
    return [node.op.split(".")[1] for node in program.entry.walk()]


def when(*needed, also=lambda program: True):
    return lambda program: "it broke" if set(needed) <= set(kinds(program)) and also(program) else None


def candidates(culprit):
    return culprit.attempts - culprit.repeats


def largest(culprit):
    return max(np.size(each) for each in (*culprit.inputs, *culprit.program.constants.values()))


def assert_valid(culprit):
    """Its source runs in eager PyTorch and exports, and gives the sizes that its types declare."""
    program, scope = culprit.program, {}
    exec(program.to_text(), scope)
    weights = [each for value in program.entry.captures if np.ndim(each := program.constants[value.name])]
    model, inputs = scope["Model"](*map(torch.tensor, weights)), tuple(map(torch.tensor, culprit.inputs))
    outputs = torch.export.export(model, inputs).module()(*inputs)
    assert all(v.type.admits(tuple(each.shape)) for v, each in zip(program.entry.outputs, outputs, strict=True))
    assert all(each.size for each in irrun.run(program, culprit.inputs).outputs)


def rotated(x):
    return torch.cat([-x[..., 32:], x[..., :32]], -1) * x


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


SHRINKABLE = {
    "linear": (lambda: nn.Linear(96, 200), randn(4, 50, 96)),
    "normalized_shape": (lambda: nn.LayerNorm([20, 96]), randn(4, 20, 96)),
    "buffers": (lambda: nn.BatchNorm2d(24).eval(), randn(4, 24, 9, 9)),
    "convolution": (lambda: nn.Conv2d(16, 24, 3, stride=2), randn(4, 16, 32, 32)),
    "groups": (lambda: nn.Conv1d(48, 48, 1, groups=48), randn(4, 48, 30)),
    "indices": (lambda: nn.Embedding(1000, 48), torch.arange(600, 900).reshape(3, 100)),
    "view": (lambda: Unary(lambda x: x.view(4, 50, 12, 8).transpose(1, 2).reshape(48, -1, 8)), randn(4, 50, 96)),
    "expand": (lambda: Unary(lambda x: x.expand(30, 40, -1)), randn(40, 50)),
    "factories": (lambda: Unary(lambda x: x + torch.arange(50) * torch.ones(40, 1)), randn(40, 50)),
    "slices": (lambda: Unary(rotated), randn(40, 64)),
    "shifted": (lambda: Unary(lambda x: x[1:] - x[:-1]), randn(40, 64)),
    "select": (lambda: Unary(lambda x: x[37].narrow(0, 20, 30)), randn(40, 64)),
    "split": (lambda: Unary(lambda x: x.split(96, -1)), randn(40, 288)),
    "unbind": (lambda: Unary(lambda x: x.unbind()), randn(5, 288)),
    "topk": (lambda: Unary(lambda x: x.topk(20)), randn(40, 288)),
    "attention": (lambda: Unary(lambda x: functional.scaled_dot_product_attention(x, x, x)), randn(2, 12, 50, 16)),
}


@pytest.mark.parametrize("name", SHRINKABLE)
def test_sizes_shrink_through_weights_and_attributes(invented, name):
    build, x = SHRINKABLE[name]
    program = irrun.load(build(), (x,))
    search = invented(program, None, lambda candidate: "it broke" * (kinds(candidate) == kinds(program)))
    culprit = next(search)
    assert largest(culprit) <= 64 and culprit.minimal
    assert [node.name for node in culprit.nodes] == [node.name for node in program.nodes]
    assert_valid(culprit)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell])
def test_a_recurrent_layers_gates_shrink_with_its_hidden_size(invented, layer):
    """Its kernels do not check that, and would crash the user's process."""
    op = layer.__name__.lower().replace("cell", "_cell")
    culprit = next(invented(layer(24, 20), (randn(6, 24),), when(op)))
    assert culprit.program.constants["p_weight_hh" + "_l0" * ("cell" not in op)].shape == (8 if "lstm" in op else 6, 2)


def test_sizes_that_do_not_fit_are_refused_before_a_kernel_sees_them(invented, monkeypatch):
    monkeypatch.setattr("irrun._search.shrink.terms_in", lambda program: {})
    culprit = next(invented(nn.GRU(24, 20), (randn(6, 24),), when("gru")))
    assert len(culprit.program.constants["p_weight_hh_l0"]) >= 3 and culprit.inputs[0].size == 4  # Three gates.


@pytest.mark.parametrize("needs_it", [False, True])
def test_a_number_read_from_a_tensor_is_rounded_in_the_reproducer_or_else_disclosed(invented, tmp_path, needs_it):
    x = torch.tensor([0.25, 0.9134577])

    def fails(program):
        numbers = [each for each in program.constants.values() if isinstance(each, float)]
        is_exact = all(each == x.max().item() for each in numbers)
        return "mul" in kinds(program) and (is_exact or not needs_it) and "it broke"

    culprit = next(invented(Unary(lambda a: (a * a.max().item()).erf()), (x,), fails))
    report = (culprit.save(tmp_path / "bug") / "report.md").read_text()
    assert ("0.913457" in report, "**Before you post this:** This holds exact numbers" in report) == (needs_it,) * 2


def test_weights_keep_their_roles_and_the_call_its_names(invented):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(48).eval()

        def forward(self, *, features):
            return self.norm(features["x"])

    program = irrun.load(Model(), kwargs={"features": {"x": randn(30, 48)}})
    small = next(invented(program, None, when("batch_norm"))).program
    assert [role_of(small, value) for value in small.entry.captures] == ["parameter"] * 2 + ["buffer"] * 2
    assert list(signature_of(small).call.arguments) == ["features"]
    assert irrun.run(small, {"features": {"x": randn(2, 2)}}).outputs[0].shape == (2, 2)


def test_shrinking_takes_one_call_and_none_where_tensors_are_small(invented):
    small, large = (next(invented(nn.Linear(n, n), (randn(n, n),), when("linear"))) for n in (8, 300))
    assert (small.inputs[0].shape, large.inputs[0].shape) == ((8, 8), (2, 2))
    assert candidates(large) == candidates(small) + 1


def test_a_size_that_the_failure_needs_stays_large_enough(invented):
    is_wide = when("linear", also=lambda program: program.constants["p_weight"].shape[1] >= 100)
    culprit = next(invented(nn.Linear(4096, 20), (randn(30, 4096),), is_wide))
    assert culprit.inputs[0].shape == (2, 128) and candidates(culprit) <= 9


def test_a_failure_that_only_small_tensors_have_is_not_drifted_to(invented):
    def fails(program):
        return "erf" in kinds(program) and ("too large" if arguments_of(program)[0].size > 1000 else "too small")

    culprit = next(invented(Unary(torch.erf), (randn(40, 50),), fails))
    assert culprit.outcome.message == "too large" and culprit.inputs[0].size > 1000


LAYOUTS = {
    "transposed": (lambda: randn(50, 40).t(), lambda x: x.strides[0] < x.strides[1]),
    "channels last": (lambda: randn(3, 9, 10, 20).permute(0, 3, 1, 2), lambda x: np.argmin(x.strides) == 1),
    "broadcast": (lambda: randn(50).expand(40, 50), lambda x: x.strides[0] == 0),
    "stepped": (lambda: randn(40, 100)[:, ::2], lambda x: x.strides[1] == 8),
    "padded rows": (lambda: randn(40, 53)[:, :50], lambda x: x.strides[0] > 4 * x.shape[1] and x.strides[1] == 4),
    "offset": (lambda: randn(41, 50)[1:], lambda x: x.flags.c_contiguous and storage.offset(x)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_strides_keep_their_nature_in_a_small_storage(invented, name):
    build, has_nature = LAYOUTS[name]
    needs_it = when("erf", also=lambda program: has_nature(arguments_of(program)[0]))
    (given,) = next(invented(Unary(torch.erf), (x := build(),), needs_it)).inputs
    assert has_nature(given) and storage.root(given).nbytes <= 64
    np.testing.assert_array_equal(given, x[(slice(2),) * x.ndim])


@pytest.mark.parametrize(("rows", "overlap"), [(slice(1, 41), True), (slice(40, 80), False)])
def test_inputs_go_on_sharing_their_storage(invented, rows, overlap):
    def shared(program):
        given = arguments_of(program)
        return len(given) == 2 and storage.root(given[0]) is storage.root(given[1])

    memory = randn(80, 50)
    a, b = next(invented(Lambda(torch.add), (memory[:40], memory[rows]), when("add", also=shared))).inputs
    assert a.shape == b.shape == (2, 2) and np.shares_memory(a, b) == overlap


def test_a_dynamic_size_stays_dynamic_and_a_constant_constant(invented):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(randn(96))

        def forward(self, x):
            return (x * self.weight.exp()).view(x.shape[0], 12, 8)

    def is_dynamic(program):
        return all(node.outputs[0].type.is_dynamic for node in program.nodes if node.name in ("mul", "view"))

    shapes = ({0: torch.export.Dim("n", min=16)},)
    culprit = next(invented(Model(), (randn(50, 96),), when("mul", "view", also=is_dynamic), dynamic_shapes=shapes))
    assert culprit.inputs[0].shape == (2, 4) and culprit.program.constants["exp"].shape == (4,)
    assert irrun.run(culprit.program, (randn(7, 4),)).outputs[0].shape == (7, 2, 2)
    assert irrun.run(culprit.program, culprit.inputs).outputs[0].shape == (2, 2, 2)


def test_a_wrong_result_shrinks_around_the_values_that_show_it():
    x = torch.full((40, 50), torch.pi / 4)  # Where the sine that it computes is the cosine.
    x[31, 17] = 3
    (culprit,) = irrun.find_culprits(Unary(torch.cos), (x,), backend=faulty, progress=False)
    assert (culprit.inputs[0].shape, culprit.inputs[0].max(), culprit.confirmed) == ((2, 2), 3, True)


def no_linear(program, example_inputs):
    if torch.ops.aten.linear.default in targets(program):
        raise NotImplementedError("no lowering")
    return program


@pytest.mark.slow
def test_a_failure_in_berts_linear_saves_as_a_few_kilobytes(tmp_path):
    transformers = pytest.importorskip("transformers")
    model, ids = transformers.BertModel(transformers.BertConfig()).eval(), torch.arange(1000, 1128).reshape(1, 128)
    culprit = next(irrun.find_culprits(model, (ids,), backend=no_linear, progress=False))
    assert (culprit.ops, culprit.minimal, culprit.confirmed) == (["aten.linear.default"], True, True)
    for folder in (culprit.save(tmp_path / "usual"), culprit.save(tmp_path / "real", real_values=True)):
        sizes = {path.name: path.stat().st_size for path in folder.rglob("*")}
        assert "program.pt2" in sizes and sum(sizes.values()) < 16_000
    script = subprocess.run([sys.executable, tmp_path / "usual" / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "no lowering" in script.stderr


@pytest.mark.slow
def test_a_kernel_that_onnx_runtime_lacks_is_shown_on_small_tensors():
    model = nn.Sequential(nn.Linear(96, 200), nn.Tanh(), nn.Conv1d(50, 70, 3), nn.ReLU()).double()
    culprit = next(irrun.find_culprits(model, (randn(4, 50, 96).double(),), backend="onnxruntime", progress=False))
    assert (culprit.ops, culprit.outcome.stage, culprit.confirmed) == (["aten.conv1d.default"], "load", True)
    assert largest(culprit) <= 32
