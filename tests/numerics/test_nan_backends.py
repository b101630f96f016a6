"""`find_nan` on the values of real compilers, and of backends with a planted fault."""

import math

import numpy as np
import onnx.parser
import pytest

import irrun

MODEL = """<ir_version: 9, opset_import: ["" : 18]>
g (float[3] x) => (float[3] y) { a = Tanh(x)  b = Sqrt(a)  y = Neg(b) }"""
POSITIVE = (np.array([1, 50, 2], np.float32),)


def naive_tanh(only_if_fused):
    """ONNX Runtime, with a tanh that overflows."""

    def backend(model, example_inputs):
        import onnx.helper
        import onnxruntime

        if not only_if_fused or len(model.graph.output) == 1:
            (x,), (y,), rest = model.graph.node[0].input, model.graph.node[0].output, list(model.graph.node[1:])
            steps = [("Add", [x, x], "twice"), ("Exp", ["twice"], "e"), ("Div", ["e", "e"], y)]
            del model.graph.node[:]
            model.graph.node.extend([onnx.helper.make_node(op, ins, [out]) for op, ins, out in steps] + rest)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return lambda value: session.run(None, {"x": value})

    return backend


def test_onnx_runtime_s_values():
    model = onnx.parser.parse_model(MODEL)
    assert irrun.find_nan(model, POSITIVE, backend="onnxruntime").ok
    found = irrun.find_nan(model, (np.array([1, 1, -2], np.float32),), backend="onnxruntime")
    assert (found.node, found.index, found.cause) == (found.program.nodes[1], (2,), "sqrt of a negative number")


@pytest.mark.slow
def test_a_nan_that_only_the_backend_makes():
    model = onnx.parser.parse_model(MODEL)
    assert irrun.find_nan(model, POSITIVE).ok
    found = irrun.find_nan(model, POSITIVE, backend=naive_tanh(False))
    assert (list(found.table.op), found.operands, found.reaches_output) == (["onnx.Tanh"], (50,), True)
    hidden = irrun.find_nan(model, POSITIVE, backend=naive_tanh(True))
    assert hidden and hidden.node is None and "fusion" in hidden.cause


@pytest.mark.slow
def test_an_op_inside_a_call_on_xla():
    import jax
    import jax.numpy as jnp

    function = jax.jit(lambda x: jax.jit(jnp.log)(x) + jax.jit(jnp.log)(x - 2))
    found = irrun.find_nan(function, POSITIVE, backend="xla")
    assert found.node in found.program.entry.walk() and (found.node.op, found.index) == ("stablehlo.log", (0,))
    assert found.within == irrun.find_nan(function, POSITIVE).within != ""


@pytest.mark.full
def test_masks_and_writes_on_inductor():
    import torch

    class Model(torch.nn.Module):
        def forward(self, x, hidden):
            scores = torch.empty(2, 2).copy_(x * 2)
            scores.masked_fill_(hidden, -math.inf)
            return scores.softmax(-1).t()

    x, hidden = torch.ones(2, 2), torch.tensor([[False, True], [False, False]])
    assert irrun.find_nan(Model(), (x, hidden), backend="inductor").ok
    found = irrun.find_nan(Model(), (x, hidden | hidden.flip(1)), backend="inductor")
    assert (list(found.table.name), found.reaches_output) == (["softmax"], True)
