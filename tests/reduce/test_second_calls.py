"""Failures that take an earlier call of the same compiled artifact."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.second_call import after_call, first_call
from irrun._compilers.session import Session
from irrun._graph.program import arguments_of, as_second_call, signature_of
from irrun._graph.sizes import traced_shape
from irrun._runner.payload import Packer
from irrun._support.errors import Unprepared
from planted import Lambda, Unary, chain, to_torch

aten = torch.ops.aten
LENGTH = ({2: torch.export.Dim.DYNAMIC},)


def planted(program, example_inputs, fault):
    """Interprets the module, with a fault in one op that remembers the first call."""
    first = {}

    class Faulty(torch.fx.Interpreter):
        def run_node(self, node):
            args = self.fetch_args_kwargs_from_env(node)[0]
            if fault == "stale" and node.target is aten.cos.default:
                return first.setdefault(node, super().run_node(node))
            if fault == "baked size" and node.target is aten.mean.dim:
                return args[0].sum(args[1]) / first.setdefault(node, args[0].shape[-1])
            if fault == "baked state" and node.target is aten.add_.Tensor:
                args[0].copy_(first.setdefault(node, args[0].clone()))
            return super().run_node(node)

    return Faulty(program).run


def search(program, backend):
    culprits = irrun.find_culprits(program, backend=backend, progress=False)
    (culprit,) = culprits
    assert culprit.confirmed and culprit.minimal and not culprits.other_failures, (culprit.note, culprits.summary)
    return culprit


def at_length_22(pool, channels=6):
    torch.manual_seed(0)
    layers = nn.Conv1d(3, channels, 3, padding=1), nn.Tanh(), Unary(pool), nn.Flatten(), nn.Sigmoid()
    program = irrun.load(nn.Sequential(*layers).eval(), (torch.randn(2, 3, 8),), dynamic_shapes=LENGTH)
    return irrun.load(program, (torch.randn(2, 3, 22),))


def sizes(program):
    (value,), (given,) = program.entry.inputs, arguments_of(program)
    return traced_shape(value, given), given.shape


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x):
        return self.total.add_(x) * 2


def test_the_steps_make_the_first_call_that_the_reference_is_given():
    torch.manual_seed(0)
    args = (
        torch.randn(8, 3).t(),
        torch.randn(8, dtype=torch.bfloat16),
        torch.randn(1).expand(8),
        torch.tensor(0.5),
        torch.arange(8),
        torch.arange(8) > 2,
    )
    dynamic = [{1: torch.export.Dim.DYNAMIC}, *({0: torch.export.Dim.DYNAMIC} if x.ndim else None for x in args[1:])]
    model = Lambda(lambda a, b, c, d, at, mask: (a + b + c + d)[:, at] * mask)
    later = (torch.randn(11, 3).t(), torch.randn(11).bfloat16(), torch.randn(1).expand(11), args[3], torch.arange(11))
    program = irrun.load(irrun.load(model, args, dynamic_shapes=(tuple(dynamic),)), (*later, torch.arange(11) > 2))
    program = as_second_call(program)
    scope = {"torch": torch, "inputs": tuple(to_torch(arguments_of(program)))}
    exec(Session(resolve("inductor", program), program).steps(program)[0].code, scope)
    for made, ours, like in zip(
        scope["inputs"], to_torch(arguments_of(first_call(program).program)), args, strict=True
    ):
        assert torch.equal(made, ours) and made.dtype == like.dtype
        assert (made.shape, made.stride()) == (ours.shape, ours.stride()) == (like.shape, like.stride())


def test_integers_keep_their_order_where_they_must():
    text = """<ir_version: 10, opset_import: ["" : 20]>
    g (float[6] x, int64[2] shape) => (float[2, 3] y) { y = Reshape(x, shape) }"""
    x, shape = arguments_of(first_call(irrun.load(text, (np.arange(6, dtype=np.float32), np.array([2, 3])))).program)
    assert shape.tolist() == [2, 3] and x.tolist() == [0.5, 1, 1.5, 2, 2.5, 0]


def test_a_first_call_that_eager_refuses_is_no_failure_of_the_backend():
    model = Unary(lambda x: (torch._assert_async(x.sum() > 2), x + 1)[1])
    with pytest.raises(Unprepared, match="earlier call"):
        first_call(irrun.load(model, (torch.ones(3),)))


def test_a_checkpoint_tells_a_second_call_from_a_first():
    program = at_length_22(torch.sin)
    others = as_second_call(program), after_call(irrun.load(program, (torch.randn(2, 3, 9),)), program)
    assert len({Packer().digest(each) for each in (program, *others)}) == 3
    assert sizes(others[1]) == ((2, 3, 9), (2, 3, 22))


@pytest.mark.slow
def test_a_baked_size_is_reduced_with_both_sizes():
    program, backend = at_length_22(lambda x: x.mean(-1), channels=40), irrun.backend(planted, fault="baked size")
    culprit = search(as_second_call(program), backend)
    assert irrun.check(culprit.program, backend=culprit.backend).message == culprit.outcome.message
    assert culprit.ops == ["aten.mean.dim"] and sizes(culprit.program) == ((2, 2, 8), (2, 2, 22))
    assert "compiled for f32[2, 2, 8], and then called on f32[2, 2, 22]" in culprit._repr_html_()
    assert "2 forward calls of one compiled artifact, on f32[2, 2, 8] and on f32[2, 2, 22]" in culprit.outcome.covered
    assert "Fails only after a call on other inputs" in culprit.explain()


@pytest.mark.slow
def test_a_size_of_one_is_baked_like_any_other():
    program = irrun.load(Unary(lambda x: x.exp().mean(-1) + 1), (torch.randn(2, 3, 1),), dynamic_shapes=LENGTH)
    program = as_second_call(irrun.load(program, (torch.randn(2, 3, 4),)))
    culprit = search(program, irrun.backend(planted, fault="baked size"))
    assert culprit.ops == ["aten.mean.dim"] and sizes(culprit.program) == ((2, 3, 1), (2, 3, 4))


@pytest.mark.slow
def test_a_stale_result_is_found_at_each_of_its_places():
    culprit = search(
        as_second_call(irrun.load(*chain(torch.cos, torch.cos, layers=1))), irrun.backend(planted, fault="stale")
    )
    assert culprit.ops == ["aten.cos.default"] and len(culprit.places) == 2


@pytest.mark.slow
def test_the_reference_starts_from_what_the_first_call_left(tmp_path):
    program = as_second_call(irrun.load(*chain(Total(), layers=1)))
    assert irrun.check(program, backend=irrun.backend(planted, fault="none")).ok
    culprit = search(program, irrun.backend(planted, fault="baked state"))
    assert culprit.ops == ["aten.add_.Tensor"]
    (tmp_path / "fixed.py").write_text(culprit.code.replace("fault='baked state'", "fault='none'"))
    assert subprocess.run([sys.executable, tmp_path / "fixed.py"]).returncode == 0


def test_a_failure_that_needs_no_earlier_call_loses_it(invented):
    program = as_second_call(irrun.load(*chain(torch.cos, layers=1)))
    culprit = next(invented(program, None, lambda each: "cos" * any("cos" in node.op for node in each.nodes)))
    assert culprit.ops == ["aten.cos.default"] and not signature_of(culprit.program).is_second_call


def test_a_function_that_bakes_the_sizes_of_an_onnx_file():
    def baking(model, example_inputs):
        from onnx.reference import ReferenceEvaluator

        names, size = [each.name for each in model.graph.input], len(example_inputs[0])
        is_baked = any(node.op_type == "Neg" for node in model.graph.node)
        run = ReferenceEvaluator(model).run
        return lambda *xs: [y[:size] if is_baked else y for y in run(None, dict(zip(names, xs, strict=True)))]

    program = irrun.load("""<ir_version: 10, opset_import: ["" : 20]>
    g (float[n] x) => (float[n] y) <float[n] a, float[n] b> { a = Sin(x) b = Neg(a) y = Cos(b) }""")
    first, second = (irrun.load(program, (np.linspace(0, 1, size, dtype=np.float32),)) for size in (3, 5))
    culprit = search(after_call(first, second), baking)
    assert culprit.ops == ["onnx.Neg"] and sizes(culprit.program) == ((3,), (5,))


@pytest.mark.full
def test_onnxruntime_bakes_the_windows_of_an_adaptive_pool():
    culprit = search(as_second_call(at_length_22(nn.AdaptiveAvgPool1d(4))), "onnxruntime")
    assert culprit.ops == ["aten.adaptive_avg_pool1d.default"]
    assert [shape[-1] for shape in sizes(culprit.program)] == [8, 22]
