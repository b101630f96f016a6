"""One compiled artifact through several calls."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session
from irrun._compilers.steps import dynamic_shapes
from irrun._graph.program import as_training
from planted import Unary

RELU = '<ir_version: 10, opset_import: ["" : 20]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
LENGTH = ({0: torch.export.Dim.DYNAMIC},)


def ramp(size, start=0):
    return np.arange(start, start + size, dtype=np.float32)


def check_calls(program, backend, *inputs):
    with Session(resolve(backend, program), program) as session:
        return session.check_calls([irrun.load(program, (each,)) for each in inputs])


def stages(outcomes):
    return [each.stage for each in outcomes]


def planted(program, example_inputs, fault=""):
    """Runs the module as it is, but for one fault that takes two calls to show."""
    print("compiling")
    first, state = [], {name: each.clone() for name, each in program.named_buffers()}

    def run(x):
        first.append(x.clone())
        if fault == "baked state":
            for name, each in program.named_buffers():
                each.copy_(state[name])
        if fault == "baked size" and len(x) != len(first[0]):
            raise ValueError("another size")
        return program(first[0] if fault == "stale" else x)

    return run


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2


def test_an_onnx_file_is_loaded_once_for_all_sizes():
    outcomes = check_calls(irrun.load(onnx.parser.parse_model(RELU)), "onnxruntime", ramp(3), ramp(3), ramp(5))
    assert stages(outcomes) == ["ok"] * 3
    assert "one forward call on f32[3]" in outcomes[0].covered
    assert "3 forward calls of one compiled artifact, on f32[3] and on f32[5]" in outcomes[2].covered


def test_a_compiler_that_cannot_rerun_compiles_anew_and_says_so():
    def steps(program):
        return [irrun.Step("run", "outputs = [numpy.maximum(inputs[0], 0)]")]

    backend = irrun.backend(irrun.Compiler("once", steps, formats=("onnx",), packages=("numpy",)))
    outcomes = check_calls(irrun.load(RELU), backend, ramp(3), ramp(5))
    assert outcomes[1].ok and "2 forward calls, each compiled anew, on f32[3] and on f32[5]" in outcomes[1].covered


def test_the_same_arguments_twice_cost_one_reference(monkeypatch):
    made, reference = [], Session.reference
    monkeypatch.setattr(Session, "reference", lambda *args: made.append(None) or reference(*args))
    assert stages(check_calls(irrun.load(RELU), "onnxruntime", ramp(3), ramp(3), ramp(3, 1))) == ["ok"] * 3
    assert len(made) == 2


@pytest.mark.slow
def test_the_outcomes_end_at_the_first_call_that_fails_to_run():
    program = irrun.load(Unary(torch.sin), (ramp(3),), dynamic_shapes=LENGTH)
    outcomes = check_calls(program, irrun.backend(planted, fault="baked size"), ramp(3), ramp(3, 1), ramp(5), ramp(3))
    assert stages(outcomes) == ["ok", "ok", "run"]
    assert "3 forward calls of one compiled artifact, on f32[3] and on f32[5]" in outcomes[2].covered
    assert outcomes[2].log.count("compiling") == 1
    assert stages(check_calls(program, irrun.backend(planted, fault="stale"), ramp(3), ramp(3, 1), ramp(3))) == [
        "ok",
        "mismatch",
        "ok",
    ]


@pytest.mark.slow
def test_a_function_is_compiled_again_for_another_layout():
    program = irrun.load(Unary(torch.sin), (ramp(3),), dynamic_shapes=LENGTH)
    last = check_calls(program, planted, ramp(1), ramp(3), ramp(8)[::2], ramp(4))[-1]
    assert last.ok and last.covered[1].startswith("4 forward calls of 2 compiled artifacts")


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["prepare", "convert"])
def test_a_size_that_export_has_to_fix_is_no_failure_of_the_compiler(stage):
    def steps(program):
        export = f"module = torch.export.export(model, inputs{dynamic_shapes(program)}).module()"
        return [irrun.Step(stage, export), irrun.Step("run", "outputs = module(*inputs)")]

    backend = irrun.Compiler("exporting", steps, reruns=True)
    program = irrun.load(Unary(torch.sin), (ramp(3),), dynamic_shapes=LENGTH)
    assert "of one compiled artifact" in check_calls(program, backend, ramp(3), ramp(5))[-1].covered[1]
    outcomes = check_calls(program, backend, ramp(1), ramp(5))
    assert stages(outcomes) == ["ok", "ok"] and "each compiled anew" in outcomes[-1].covered[1]


@pytest.mark.slow
def test_buffers_are_carried_along_on_both_sides():
    program, calls = irrun.load(Total(), (ramp(3),)), [ramp(3, 1)] * 3
    assert stages(check_calls(program, planted, *calls)) == ["ok"] * 3
    assert stages(check_calls(program, irrun.backend(planted, fault="baked state"), *calls)) == [
        "ok",
        *["mismatch"] * 2,
    ]
    with Session(resolve(planted, program), program) as session:
        watched = session.watch(program, [(each,) for each in calls])
    assert [each.constants["b_total"].tolist() for each in watched.programs] == [[0, 0, 0], [1, 2, 3], [2, 4, 6]]
    assert program.constants["b_total"].tolist() == [0, 0, 0]


@pytest.mark.slow
def test_each_call_of_a_training_program_has_gradients_of_its_own():
    def steps(program):
        return [irrun.Step("run", "outputs = model(*inputs)")]

    torch.manual_seed(0)
    model, xs = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True)), torch.randn(3, 5, 3)
    program = as_training(irrun.load(model.train(), (xs[0],)), ["input"], frozen=["p_0_bias"])
    backend = irrun.backend(irrun.Compiler("eager", steps, reruns=True, trains=True, sees_inputs=True))
    outcomes = check_calls(program, backend, *xs)
    assert stages(outcomes) == ["ok"] * 3, outcomes
    assert "3 forward and backward calls of one compiled artifact, on f32[5, 3]" in outcomes[2].covered
    assert "the gradients of input, p_0_weight, p_1_weight, p_1_bias" in outcomes[2].covered


@pytest.mark.full
@pytest.mark.parametrize("backend", ["export", "inductor"])
def test_a_real_compiler_carries_its_buffers(backend):
    assert stages(check_calls(irrun.load(Total(), (ramp(3),)), backend, *[ramp(3, 1)] * 3)) == ["ok"] * 3


@pytest.mark.full
@pytest.mark.parametrize(("backend", "artifacts"), [("iree", "of one compiled artifact"), ("xla", "of 2 compiled")])
def test_stablehlo_is_compiled_once_unless_the_compiler_needs_the_sizes(backend, artifacts):
    program = irrun.load("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %0 = stablehlo.negate %x : tensor<?xf32>
      return %0 : tensor<?xf32> }""")
    outcomes = check_calls(program, backend, ramp(3), ramp(5), ramp(3, 1))
    assert stages(outcomes) == ["ok"] * 3 and any(artifacts in each for each in outcomes[-1].covered)
