"""The user's own run: their module or function, their calls and settings, forward and backward."""

import gc
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan
from torch.nn import functional as F

import irrun

DYNAMO = irrun.backend("inductor", backend="aot_eager")  # All of torch.compile but the slow part.
LEGACY = irrun.backend("onnxruntime", dynamo=False)


def search(*args, **options):
    return irrun.find_culprits(*args, progress=False, **options)


def script_fails(culprit, folder):
    done = subprocess.run([sys.executable, culprit.save(folder) / "repro.py"], capture_output=True, text=True)
    return done.returncode == 1 and done.stderr


class Unlike(nn.Module):
    """Does `compiled` where it is traced, and otherwise `eager`: a stand-in for a fault of capture."""

    def __init__(self, eager, compiled):
        super().__init__()
        self.eager, self.compiled, self.count = eager, compiled, 0
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return (self.compiled if torch.compiler.is_compiling() else self.eager)(self, x)


def identity(program, example_inputs):
    return program


def test_a_healthy_module_is_run_with_gradients_off_and_on_and_twice():
    outcome = irrun.check(nn.Linear(3, 2).eval(), (torch.randn(4, 3),), backend=DYNAMO)
    assert outcome.ok
    assert outcome.covered[:2] == ("your own Linear on inductor", "2 calls on f32[4, 3]")
    assert {"gradients off, no backward pass", "gradients enabled, no backward pass"} <= set(outcome.covered)


@pytest.mark.parametrize(
    ("training", "requires_grad", "grad", "options", "is_run"),
    [
        (True, False, True, {}, True),
        (False, True, True, {}, True),
        (False, False, True, {}, False),
        (True, True, False, {}, False),
        (True, True, True, {"backward": False}, False),
        (True, True, True, {"grad": False}, False),
        (False, False, False, {"backward": True}, True),
    ],
)
def test_when_a_backward_pass_is_run(training, requires_grad, grad, options, is_run):
    model, x = nn.Linear(3, 2).train(training), torch.randn(4, 3, requires_grad=requires_grad)
    with torch.set_grad_enabled(grad):
        outcome = irrun.check(model, (x,), backend=DYNAMO, **options)
    assert outcome.ok
    assert any("forward and backward" in phrase for phrase in outcome.covered) == is_run
    assert any(f"{2 + requires_grad} gradients against" in phrase for phrase in outcome.covered) == is_run


def test_nothing_of_the_users_changes():
    seen = []

    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls = nn.BatchNorm1d(3), 0

        def forward(self, x):
            seen.append(len(x))
            self.calls += 1
            return self.norm(x.mul_(2))

    model, x = Noisy(), torch.randn(4, 3)
    before = x.clone(), torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    outcome = irrun.check(model, (x,), backend=DYNAMO)
    assert outcome.ok and any("model.calls" in phrase for phrase in outcome.covered)
    assert not seen and not model.calls and not model.norm.num_batches_tracked and model.norm.weight.grad is None
    assert torch.equal(x, before[0]) and torch.equal(torch.get_rng_state(), before[1])
    assert random.getstate() == before[2] and (np.random.get_state()[1] == before[3]).all()


@pytest.mark.parametrize(
    ("eager", "compiled", "said"),
    [
        (lambda m, x: x + 1, lambda m, x: x + 2, "output 0: 3 of 3 values differ"),
        (lambda m, x: (m.total.add_(x), x + 1)[1], lambda m, x: x + 1, "model.total: 3 of 3 values differ"),
        (lambda m, x: x + 1, lambda m, x: (m.total.add_(x), x + 1)[1], "model.total: eager PyTorch leaves it alone"),
        (lambda m, x: x.mul_(2) + 1, lambda m, x: x * 2 + 1, "inputs[0]: 3 of 3 values differ"),
        (lambda m, x: (setattr(m, "count", m.count + 1), x + 1)[1], lambda m, x: x + 1, "model.count: expected 1"),
        (lambda m, x: x.numpy().sum(), lambda m, x: x.numpy().max(), "output 0"),
        (lambda m, x: x.clone(), lambda m, x: x[:], "shares its memory with inputs[0]"),
        (lambda m, x: (x + 1, x + 2), lambda m, x: x + 1, "the number of outputs: expected 2, actual 1"),
        (lambda m, x: x + m.total.add_(1), lambda m, x: (m.total.add_(1), x + 1)[1], "Call 2 of 2: output 0"),
    ],
)
def test_each_kind_of_result_is_compared(eager, compiled, said):
    outcome = irrun.check(Unlike(eager, compiled), (torch.rand(3) + 1,), backend=DYNAMO)
    assert outcome.stage == "mismatch" and said in outcome.message


def test_a_wrong_gradient_is_a_mismatch_unless_the_run_is_forward_only():
    model, x = Unlike(lambda m, x: x * x, lambda m, x: x * x.detach()), torch.rand(3, requires_grad=True)
    assert irrun.check(model, (x,), backend=DYNAMO).message.startswith("the gradient of inputs[0]: 3 of 3")
    assert irrun.check(model, (x,), backend=DYNAMO, backward=False).ok


@pytest.mark.slow
def test_a_fault_of_capture_is_narrowed_to_its_layer_calls_and_submodule(tmp_path):
    class Late(nn.Module):
        def forward(self, x):
            return x.sin() + (torch.compiler.is_compiling() and len(x) == 5)

    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh(), Late()), nn.ReLU()).eval()
    found = search(model, inputs=[(torch.randn(n, 3),) for n in (2, 3, 5, 4)], backend=DYNAMO)
    (culprit,) = found
    assert (culprit.outcome.stage, culprit.confirmed, culprit.minimal) == ("mismatch", True, False)
    assert "Dynamo's tracing" in culprit.note and "1 call of model.1.1 (Late)" in culprit.note
    assert {node.origin.module for node in culprit.nodes} == {"1.1"} and "aten.sin.default" in culprit.ops
    assert "class Late" in culprit.code and "Linear" not in culprit.code and "Dynamo" in culprit.explain()
    assert "MISMATCH in output 0" in script_fails(culprit, tmp_path)
    assert "Python source" in (tmp_path / "report.md").read_text() and "own source" in found.summary


def test_no_op_is_blamed_where_only_python_state_is_wrong():
    model = Unlike(lambda m, x: (setattr(m, "count", 7), x + 1)[1], lambda m, x: x + 1)
    comparison = irrun.compare(model, (torch.rand(3),), backend=DYNAMO)
    assert not comparison.ok and comparison.first_mismatch is None and "model.count" in comparison.summary
    assert comparison.culprit.ops == []


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        hidden = self.linear(x)
        if hidden.abs().sum() > 0:
            hidden = hidden.tanh()
        print("a graph break")
        return hidden * 2


def test_branches_on_data_and_graph_breaks_are_taken_where_torch_compile_takes_them():
    model, args = Branching().eval(), (torch.randn(2, 3),)
    assert irrun.check(model, args, backend=DYNAMO).ok
    comparison = irrun.compare(model, args, backend=DYNAMO)
    assert comparison.ok and "aten.tanh.default" in set(comparison.table["op"])


def test_the_options_of_a_compiled_wrapper_count():
    model, args = Branching().eval(), (torch.randn(2, 3),)
    assert irrun.check(torch.compile(model, backend="eager"), args).ok
    outcome = irrun.check(torch.compile(model, backend="eager", fullgraph=True), args)
    assert outcome.stage == "compile" and "Data-dependent" in outcome.message


def test_a_wrapper_with_a_backend_of_the_users_is_run_with_it():
    def swapping(graph, example_inputs):
        for node in graph.graph.find_nodes(op="call_function", target=torch.sin):
            node.target = torch.cos
        graph.recompile()
        return graph

    outcome = irrun.check(torch.compile(lambda x: torch.sin(x), backend=swapping), (torch.rand(3),))
    assert outcome.stage == "mismatch" and "on swapping" in outcome.covered[0]


def test_the_notebooks_dynamo_settings_count_and_do_not_stay_in_the_worker():
    def scaled(x):
        return x * x.sum().item()

    backend, args = irrun.backend("inductor", backend="eager"), (torch.rand(3),)
    with torch._dynamo.config.patch(recompile_limit=1, fail_on_recompile_limit_hit=True):
        assert "limit" in irrun.check(scaled, inputs=[args, (torch.rand(2, 3),)], backend=backend).message.lower()
    assert irrun.check(scaled, inputs=[args, (torch.rand(2, 3),)], backend=backend).ok


def test_a_model_that_export_refuses_is_a_culprit_at_its_line(tmp_path):
    (culprit,) = search(Branching().eval(), (torch.randn(2, 3),), backend="export")
    assert (culprit.outcome.stage, culprit.ops, culprit.confirmed) == ("convert", ["aten.gt.Scalar"], True)
    assert culprit.places[0].origin.code == "if hidden.abs().sum() > 0:"
    assert "data-dependent" in script_fails(culprit, tmp_path)


class Counting(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * self.steps


def test_a_graph_that_is_not_the_model_is_no_pass():
    outcome = irrun.check(Counting(), (torch.rand(3),), backend=identity)
    assert (
        outcome.stage == "unknown" and "does not do what Counting does in eager PyTorch, in call 2" in outcome.message
    )
    assert irrun.check(Counting(), (torch.rand(3),), backend="export").stage == "mismatch"


def test_a_step_that_export_drops_is_seen():
    class Stepping(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(3))
            self.optimizer = torch.optim.SGD([self.weight], lr=0.5)

        def forward(self, gradient):
            self.weight.grad = gradient
            self.optimizer.step()
            return self.weight.detach().clone()

    args = (torch.rand(3) + 1,)
    assert irrun.check(Stepping(), args, backend=DYNAMO).ok
    assert irrun.check(Stepping(), args, backend="export").stage == "mismatch"
    assert irrun.check(Stepping(), args, backend=identity).stage == "unknown"
    assert not irrun.compare(Stepping(), args).ok


def test_a_model_that_cannot_be_sent_goes_as_its_graph_and_covered_says_so():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = (2.0 for _ in iter(int, 1))

        def forward(self, x):
            return x * next(self.scales)

    outcome = irrun.check(Scaled(), (torch.rand(3),), backend="export")
    assert outcome.ok and outcome.covered[0].startswith("the graph in place of your own model")
    assert "generator" in outcome.covered[0]


def test_a_copy_that_does_otherwise_in_the_worker_is_not_the_compilers_fault():
    def by_process(x):
        return x * os.getpid()

    outcome = irrun.check(by_process, (torch.rand(3),), backend="export")
    assert outcome.ok and "does otherwise in eager PyTorch" in outcome.covered[0]


class Pooling(nn.Module):
    def forward(self, x):
        return F.adaptive_avg_pool1d(x.tanh(), 4) * 2


@pytest.mark.slow
def test_a_dynamic_axis_is_tried_at_other_sizes_unasked(tmp_path):
    args, shapes = (torch.randn(1, 2, 8),), ({2: torch.export.Dim.DYNAMIC},)
    assert irrun.check(Pooling(), args, backend="onnxruntime").ok
    culprit = next(search(Pooling(), args, backend="onnxruntime", dynamic_shapes=shapes))
    assert (culprit.ops, culprit.confirmed) == (["aten.adaptive_avg_pool1d.default"], True)
    assert "MISMATCH" in script_fails(culprit, tmp_path)


def test_a_size_that_the_older_exporter_bakes_is_found_unasked_and_blamed_in_the_file():
    class Whole(nn.Module):
        def forward(self, x):
            return F.max_pool1d(x.tanh(), int(x.shape[2])).exp()

    backend = irrun.backend("onnxruntime", dynamo=False, input_names=["x"], dynamic_axes={"x": {2: "length"}})
    assert irrun.check(Whole(), (torch.randn(1, 2, 6),), backend=LEGACY).ok
    calls = [(torch.randn(1, 2, 6),), (torch.arange(18.0).reshape(1, 2, 9) / 20,)]
    assert not irrun.check(Whole(), calls[0], backend=backend).ok
    (culprit,) = search(Whole(), inputs=calls, backend=backend)
    assert (culprit.ops, culprit.confirmed) == (["onnx.MaxPool"], True) and "2 calls" in culprit.note
    assert "max_pool1d" in culprit.nodes[0].origin.code and culprit.lowered_node.op == "onnx.MaxPool"


def test_the_older_exporter_is_held_to_evaluation_mode_and_takes_keywords_and_unused_inputs():
    class Dropping(nn.Module):
        def forward(self, unused, x, *, mask=None):
            return F.dropout(x, 0.5, self.training) * mask

    class Positional(Dropping):
        def forward(self, unused, x, mask=None):
            return super().forward(unused, x, mask=mask)

    args = torch.rand(2), torch.rand(3)
    assert irrun.check(Positional().train(), args, kwargs={"mask": torch.rand(3)}, backend=LEGACY).ok


@pytest.mark.slow
def test_the_onnx_exporter_gets_the_module_itself_with_any_arguments():
    class Mixed(nn.Module):
        def forward(self, scale, x, nothing, parts):
            assert not torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export()
            return {"sum": x * scale + parts["b"], "same": parts["a"].tanh()}

    args = 2, torch.rand(3), None, {"a": torch.rand(2), "b": torch.rand(3)}
    outcome = irrun.check(Mixed().eval(), args, backend="onnxruntime")
    assert outcome.ok and outcome.covered[0] == "your own Mixed on onnxruntime"


def test_calls_of_other_sizes_go_to_one_file():
    outcome = irrun.check(nn.Tanh(), inputs=[(torch.rand(2, 3),), (torch.rand(5, 3),)], backend=LEGACY)
    assert outcome.ok and "2 calls on f32[2, 3], then f32[5, 3]" in outcome.covered


def test_where_a_fast_path_of_eagers_differs_from_its_own_ops_no_compiler_is_blamed():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    padding = {"src_key_padding_mask": torch.tensor([[False, False, True], [False, False, False]])}
    outcome = irrun.check(model, (torch.randn(2, 3, 8),), kwargs=padding, backend=DYNAMO, grad=False)
    assert outcome.stage == "unknown" and "other values than its own ops do" in outcome.message


def test_the_order_of_a_dicts_keys_is_a_result():
    def touch(cache, x):
        if not torch.compiler.is_compiling():
            cache["a"] = cache.pop("a")
        return x + 1

    outcome = irrun.check(touch, ({"a": 1, "b": 2}, torch.rand(3)), backend=DYNAMO)
    assert outcome.message.startswith("the keys of inputs[0]: expected 'b', 'a', actual 'a', 'b'")


def test_random_numbers_are_no_fault_and_no_cover_for_one():
    model, args = nn.Sequential(nn.Linear(8, 8), nn.Dropout()), (torch.randn(4, 8),)
    assert irrun.check(model, args, backend=DYNAMO).ok
    wrong = Unlike(lambda m, x: (torch.rand_like(x), x + 1), lambda m, x: (torch.rand_like(x), x + 2))
    assert irrun.check(wrong, (torch.rand(3),), backend=DYNAMO).message.startswith("output 1")


@pytest.mark.slow
def test_dropout_and_an_optimizer_train_on_inductor_without_a_false_alarm():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2))
    outcome = irrun.check(model, (torch.randn(16, 8),))
    assert outcome.ok and any("fallback_random" in phrase for phrase in outcome.covered)

    plain = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    optimizer = torch.optim.Adam(plain.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(plain(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    outcome = irrun.check(step, inputs=[(torch.randn(4, 8), torch.randn(4, 2)) for _ in range(3)])
    assert outcome.ok and any(phrase.startswith("the writes to") for phrase in outcome.covered), outcome.message
    assert not optimizer.state


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"inputs": [(torch.rand(3),)], "args": (torch.rand(3),)}, "takes the place of args"),
        ({"inputs": [(torch.rand(3),), ()]}, r"inputs\[1\]: The arguments do not fit"),
        ({"args": (torch.rand(3),), "backward": "yes"}, "True or False"),
        ({"args": (torch.rand(3),), "backward": True, "grad": False}, "needs gradients"),
        ({"args": (torch.rand(5),)}, "shapes cannot be multiplied|same reduction dim"),
    ],
)
def test_bad_arguments_are_the_callers_error(options, said):
    with pytest.raises(irrun.IrrunError, match=said):
        irrun.check(nn.Linear(3, 2), backend=DYNAMO, **options)


@pytest.mark.slow
def test_a_failure_that_only_dynamos_graph_shows_is_reduced_in_that_graph(tmp_path):
    def swapping(graph, example_inputs):
        for node in graph.graph.find_nodes(op="call_function", target=F.hardswish):
            node.target, node.kwargs = torch.tanh, {}
        graph.recompile()
        return graph

    def model(x):
        first, second = (x.relu() + 1).chunk(2, -1)
        torch._dynamo.graph_break()
        return torch.cat([F.hardswish(first * 2), second.sin()], -1).exp()

    (culprit,) = search(torch.compile(model, backend=swapping), (torch.randn(2, 4),))
    assert (culprit.ops, culprit.confirmed) == (["aten.hardswish.default"], True)
    assert "F.hardswish(first * 2)" in culprit.nodes[0].origin.code
    assert "relu" not in culprit.code and "MISMATCH" in script_fails(culprit, tmp_path)


def test_arguments_that_overlap_do_so_in_the_float64_run_too():
    def apart(graph, example_inputs):
        return lambda x, y: graph(x, y.clone())

    def model(x, y):
        return x.mul_(2) + y

    base = torch.arange(1.0, 9.0)
    calls = [(torch.ones(4), torch.ones(4)), (base[:4], base[2:6])]
    outcome = irrun.check(torch.compile(model, backend=apart), inputs=calls)
    assert outcome.stage == "mismatch" and outcome.message.startswith("Call 2 of 2: output 0: 2 of 4")


def test_the_control_in_the_worker_has_the_gradients_of_what_a_scan_closes_over():
    def refusing(graph, example_inputs):
        raise NotImplementedError("no scan")

    def model(xs, weight):
        return scan(lambda h, x: (h * weight + x, h + x), torch.zeros(3), xs)[1]

    outcome = irrun.check(torch.compile(model, backend=refusing), (torch.ones(4, 3), torch.ones(3, requires_grad=True)))
    assert "no scan" in outcome.message and outcome.covered[0].startswith("your own")


def test_an_error_of_the_cpp_compiler_is_told_by_its_own_words(tmp_path):
    source = tmp_path / "kernel.cpp"

    def building(graph, example_inputs):
        from torch._inductor.cpp_builder import run_compile_cmd

        run_compile_cmd(f"g++ -fsyntax-only {source}", str(tmp_path))

    outcomes = []
    for wrong in ("int x; float x;", "int y = nothing;"):
        source.write_text("#warning of no matter\n" * 1000 + wrong)
        outcomes.append(irrun.check(torch.compile(lambda x: x + 1, backend=building), (torch.ones(3),)))
    first, second = (outcome.message.partition("\n")[0] for outcome in outcomes)
    assert "conflicting declaration" in first and "was not declared" in second
    assert outcomes[0].fingerprint != outcomes[1].fingerprint


def test_no_copy_of_a_large_model_is_left_to_the_garbage_collector():
    class Wide(nn.Linear):
        pass

    model = Wide(2500, 2500)
    gc.collect()
    gc.disable()
    try:
        assert irrun.check(model, (torch.ones(2500),), backend=DYNAMO).ok
        assert [each for each in gc.get_objects() if type(each).__name__ == "Wide"] == [model]
    finally:
        gc.enable()
