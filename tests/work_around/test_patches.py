"""What a PyTorch user keeps: a module that is called like theirs, and source that makes it without irrun."""

import copy
import inspect
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun
from irrun._dialects.rewrites import rewrites_of
from irrun._support.cancel import Token
from irrun._verbs.work_around.code import Entry, imported, patch_code
from planted import Lambda, Unary, aten, faulty, targets


def around(model, args=None, backend=faulty, **options):
    fixed = irrun.work_around(model, args, backend=backend, settings=False, progress=False, **options)
    assert fixed.ok, (fixed.summary, fixed.tried)
    return fixed


def ops(fixed):
    return [node.op for node in fixed.program.entry.walk()]


@pytest.fixture(autouse=True)
def sinh(register):
    register("aten.sinh.default", lambda x: (x.exp() - (-x).exp()) / 2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(4, 4), nn.Dropout(0.5)

    def forward(self, x, scale=2.0, *, shift=None):
        y = self.drop(self.linear(x)).sinh() * scale
        return {"y": y if shift is None else y + shift, "best": y.max(1).indices}


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 3, 1), nn.AvgPool2d(2, divisor_override=1))

    def forward(self, x):
        return self.body(x).tanh()


def test_the_module_is_still_the_users_own():
    model, x = Net().eval(), torch.randn(3, 4)
    state = torch.get_rng_state()
    patched = around(model, (x,), kwargs={"shift": x}).model
    assert torch.equal(state, torch.get_rng_state())
    assert isinstance(patched, Net) and inspect.signature(patched.forward) == inspect.signature(model.forward)
    assert patched.linear.weight is model.linear.weight and patched.state_dict().keys() == model.state_dict().keys()
    other = torch.randn(7, 4)
    for each in (patched, copy.deepcopy(patched)):
        torch.testing.assert_close(each(other, 3.0), model(other, 3.0))
        assert aten.sinh.default not in targets(torch.export.export(each, (other,)).module())
    patched.register_forward_hook(lambda *_: None)
    assert aten.sinh.default in targets(torch.export.export(model, (x,)).module()) and not model._forward_hooks


def test_a_function_gives_a_module_and_its_patch_a_function():
    def f(x, y):
        return x.sinh() + y

    x = torch.randn(3)
    fixed = around(f, (x, x))
    assert isinstance(fixed.model, nn.Module)
    for each in (fixed.model, imported(fixed.code).patch(f)):
        torch.testing.assert_close(each(x, y=2 * x), f(x, 2 * x))


def test_a_layer_is_swapped_by_code_that_needs_no_irrun(tmp_path):
    model, x = Pooled().eval(), torch.rand(1, 2, 4, 4)
    fixed = around(model, (x,), "onnxruntime")
    assert type(fixed.model) is Pooled and type(model.body[1]) is nn.AvgPool2d and "'body.1'" in fixed.code
    assert fixed.model.body[0] is model.body[0]
    script = f"""
import sys
sys.modules["irrun"] = None
import onnxruntime, torch
from torch import nn
from patch import patch
{inspect.getsource(Pooled)}
model, x = Pooled().eval(), torch.rand(2, 2, 6, 8)
torch.testing.assert_close(torch.onnx.export(patch(model), (x,), verbose=False)(x)[0], model(x))
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=fixed.save(tmp_path), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_a_layer_whose_arguments_hang_on_its_input_is_not_swapped(register):
    def lacks_adaptive_pooling(program, _):
        assert aten.adaptive_avg_pool2d.default not in targets(program)
        return program

    register(
        "aten.adaptive_avg_pool2d.default",
        lambda x, size: F.avg_pool2d(x, [x.shape[-2] // size[0], x.shape[-1] // size[1]]),
    )
    model = nn.Sequential(nn.AdaptiveAvgPool2d((2, None))).eval()
    patched, x = around(model, (torch.rand(1, 2, 4, 4),), lacks_adaptive_pooling).model, torch.rand(1, 2, 6, 8)
    torch.testing.assert_close(patched(x), model(x))


def test_only_the_calls_that_fail_are_changed():
    model = Lambda(lambda x, y: (x.erf(), y.erf(), x.erf() * 2)).eval()
    fixed = around(model, (torch.rand(3), torch.rand(3).double()), "onnxruntime")
    assert fixed.changed == ["erf_1"] and "torch.float64)," in fixed.code

    def lacks_long_sinh(program, _):
        nodes = program.graph.find_nodes(op="call_function", target=aten.sinh.default)
        assert all(len(each.meta["val"]) < 5 for each in nodes)
        return program

    fixed = around(
        Lambda(lambda x, y: (x.sinh(), y.sinh(), x.sinh())).eval(), (torch.rand(3), torch.rand(6)), lacks_long_sinh
    )
    assert fixed.changed == ["sinh_1"] and ops(fixed).count("aten.sinh.default") == 2 and "{1})," in fixed.code


def test_an_op_that_writes_takes_the_rewrite_of_its_twin():
    def lacks_sinh(program, _):
        if {aten.sinh_.default, aten.sinh.default} & set(targets(program)):
            raise NotImplementedError
        return program

    def f(x):
        x[1:].sinh_()
        return x * 2

    x, ours, theirs = torch.rand(4), torch.arange(4.0), torch.arange(4.0)
    torch.testing.assert_close(around(f, (x,), lacks_sinh).model(ours), f(theirs))
    torch.testing.assert_close(ours, theirs)


def test_indexing_is_changed_in_the_exported_graph(register):
    def lacks_index(program, _):
        assert aten.index.Tensor not in targets(program)
        return program

    register("aten.index.Tensor", lambda x, indices: x.index_select(0, indices[0]))
    model, rows = Lambda(lambda x, rows: x[rows] * 2).eval(), torch.tensor([2, 0])
    shapes = (({0: torch.export.Dim("n", min=3)}, None),)
    fixed = around(model, (torch.rand(3, 4), rows), lacks_index, dynamic_shapes=shapes)
    assert "exported graph" in fixed.changes[0] and "aten.index.Tensor" not in ops(fixed)
    x = torch.rand(9, 4)
    torch.testing.assert_close(fixed.model.eval()(x, rows), model(x, rows))


def test_a_place_in_a_branch():
    model = Unary(lambda x: torch.cond(x.sum() > 0, lambda x: x.sinh(), lambda x: x * 2, (x,))).eval()
    fixed = around(model, (torch.rand(4),))
    assert "aten.sinh.default" not in ops(fixed)
    for x in (torch.rand(4), -torch.rand(4)):
        torch.testing.assert_close(fixed.model(x), model(x))


@pytest.mark.parametrize("kind", ["exported", "program", "file"])
def test_a_source_that_is_only_a_graph(kind, tmp_path):
    model, x, other = Net().eval(), torch.randn(3, 4), torch.randn(5, 4)
    batch = {0: torch.export.Dim("batch")}
    source = torch.export.export(model, (x,), {"shift": x + 1}, dynamic_shapes={"x": batch, "shift": batch})
    if kind == "exported":
        torch.testing.assert_close(around(source).model(other, shift=other), model(other, shift=other))
        return
    torch.export.save(source, tmp_path / "net.pt2")
    patched = around(tmp_path / "net.pt2" if kind == "file" else irrun.load(source)).model
    torch.testing.assert_close(patched(other, other), tuple(model(other, shift=other).values()))


def test_a_background_job_traces_nothing_in_this_process(monkeypatch):
    from irrun._compilers.own.workload import Workload

    model, x = Net().eval(), torch.randn(3, 4)
    workload = Workload(model, (x,))
    monkeypatch.setattr(torch.export, "export", None)
    with Token(background=True).active():
        fixed = around(workload)
    torch.testing.assert_close(fixed.model(x), model(x))


def test_saving_replaces_only_its_own_files(tmp_path):
    fixed = around(Unary(torch.sinh).eval(), (torch.rand(3),))
    assert fixed.save(tmp_path / "out") == fixed.save(tmp_path / "out") == tmp_path / "out"
    assert (tmp_path / "out/patch.py").read_text() == fixed.code
    assert fixed.changes[0] in (tmp_path / "out/report.md").read_text()
    (tmp_path / "out/report.md").write_text("my notes")
    (tmp_path / "out/patch.py").unlink()
    with pytest.raises(irrun.IrrunError, match=r"report\.md.*overwrite=True"):
        fixed.save(tmp_path / "out")
    assert [each.read_text() for each in (tmp_path / "out").iterdir()] == ["my notes"]
    assert (fixed.save(tmp_path / "out", overwrite=True) / "patch.py").exists()


def test_a_modules_name_stays_text():
    name = "a'); import os; ('<b>"
    model = nn.Sequential().eval()
    model.add_module(name, nn.AvgPool2d(2, divisor_override=1))
    fixed = around(model, (torch.rand(1, 1, 4, 4),), "onnxruntime")
    assert "<b>" not in fixed._repr_html_() and not hasattr(imported(fixed.code), "os")


CALLS = {
    "aten.mul.Tensor": lambda x: x * x,
    "aten.pow.Tensor_Scalar": lambda x: x**3,
    "aten.matmul.default": lambda x: x @ x,
    "aten.permute.default": lambda x: x.permute(0, 2, 1),
    "aten.softmax.int": lambda x: F.softmax(x, dim=-1),
    "aten.max.dim": lambda x: x.max(dim=1).values + x.max(),
    "aten.layer_norm.default": nn.LayerNorm(4),
    "aten.conv1d.default": nn.Conv1d(4, 2, 3, padding=1),
    "aten.gelu.default": nn.GELU("tanh"),
    "aten.linalg_vector_norm.default": lambda x: torch.linalg.vector_norm(x, dim=1),
    "aten.scaled_dot_product_attention.default": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
}


@pytest.mark.parametrize("op", CALLS)
def test_dynamo_traces_a_patch_whole_and_autograd_goes_through_it(op):
    """A graph break would hide the failure by leaving the op uncompiled."""
    barrier = next(each for each in rewrites_of(op) if each.setup)
    model, graphs = Unary(CALLS[op]), []
    patched = imported(patch_code([[Entry(op, barrier, "{0}")]], is_exported=False)).patch(model)
    torch._dynamo.reset()
    compiled = torch.compile(patched, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    x = torch.randn(2, 4, 4, requires_grad=True)
    torch.testing.assert_close(compiled(x), model(x))
    torch.testing.assert_close(*(torch.autograd.grad(each(x).square().sum(), x) for each in (compiled, model)))
    assert "opaque_copy" in graphs[0].code


def test_dynamo_traces_the_rest_of_a_patched_model_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def f(x):
        y = layer(x).clone()
        y[:, 0] = torch.einsum("btd->bd", y) / y.shape[1]
        return (1 - F.normalize(y.mT).split(2, 1)[0] ** 2).tanh()

    op, x = "aten.tanh.default", torch.randn(2, 4, 8)
    table = [Entry(each, next(r for r in rewrites_of(op) if r.setup), "None") for each in (op, "aten.relu.default")]
    patched = imported(patch_code([table], is_exported=False)).patch(f)
    torch._dynamo.reset()
    torch.testing.assert_close(torch.compile(patched, backend="eager", fullgraph=True)(x), f(x))
