"""Our kernels against ONNX Runtime, on random arguments and in every opset's form of an op."""

import numpy as np
import onnx
import pytest
from onnx import helper

import irrun

onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)


def model_of(op, opset, operands, attributes, results=1):
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    feeds = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=f"y{index}") for index in range(results)]
    node = helper.make_node(op, names, [each.name for each in outputs], **attributes)
    graph = helper.make_graph([node], "g", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feeds


def ours(*case):
    model, feeds = model_of(*case)
    trace = irrun.run(irrun.load(model), feeds)
    assert not any(step.delegated for step in trace._steps)
    return trace.outputs


def drawn(rng):
    """Cases as (op, opset, operands, attributes, results)."""

    def floats(*shape, dtype="float32"):
        return rng.normal(size=shape).astype(dtype)

    def flag():
        return int(rng.integers(2))

    shape = tuple(rng.integers(2, 5, 3).tolist())
    x, axis = floats(*shape), int(rng.integers(-3, 3))
    whole, size = rng.integers(-9, 9, shape).astype("int32"), shape[axis]
    divisors = rng.choice([-4, -3, 2, 5], shape[1:]).astype("int32")
    axes = rng.permutation(3)[: rng.integers(1, 3)]
    for op in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"):
        yield f"Reduce{op}", 9, [x], {"axes": axes.tolist(), "keepdims": flag()}
        yield f"Reduce{op}", 18, [x if op == "LogSumExp" else whole % 3, axes - 3], {"keepdims": flag()}
    for op in ("Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu"):
        yield op, 12, [x], {"alpha": rng.uniform(0.1, 2)}
    starts, ends = rng.integers(-7, 7, (2, len(axes)))
    yield "Slice", 9, [x], {"starts": starts.tolist(), "ends": ends.tolist(), "axes": axes.tolist()}
    yield "Slice", 13, [x, starts, ends, axes - 3, rng.choice([-2, -1, 1, 3], len(axes))], {}
    mode = str(rng.choice(["constant", "edge", "reflect"]))
    yield "Pad", 9, [x], {"pads": rng.integers(0, 2, 6).tolist(), "mode": mode, "value": 1.5}
    yield "Pad", 13, [floats(4, 5), rng.integers(-1, 2, 4), np.float32(2)], {"mode": mode}
    yield "Pad", 19, [x, rng.integers(0, 3, 2 * len(axes)), None, axes], {"mode": "wrap"}
    yield "Clip", 9, [x], {"min": -0.5}
    yield "Clip", 13, [whole, None, np.int32(3)], {}
    yield "Split", 11, [x], {"axis": axis, "split": [1, size - 1]}, 2
    yield "Split", 18, [floats(7, 2)], {"num_outputs": 3}, 3
    yield "Squeeze", 11, [x[:, :1]], {"axes": [-2]}
    yield "Unsqueeze", 11, [x], {"axes": [-1, 0]}
    yield "Flatten", 13, [x], {"axis": axis}
    yield "Reshape", 13, [x, [0, -1]], {}
    yield "Tile", 13, [x, rng.integers(0, 3, 3)], {}
    yield "Expand", 13, [x[:, :1], [2, 1, 3, 1]], {}
    yield "TopK", 9, [x], {"k": 2, "axis": axis}, 2
    yield "TopK", 11, [whole, [2]], {"axis": axis, "largest": flag()}, 2
    yield "ArgMax", 13, [whole % 2], {"axis": axis, "keepdims": flag(), "select_last_index": flag()}
    yield "CumSum", 14, [whole, np.int32(axis)], {"exclusive": flag(), "reverse": flag()}
    yield "Unique", 11, [np.sign(x[:, :2, :1])], {"axis": 0, "sorted": flag()}, 4
    yield "Unique", 11, [whole.astype("int64")], {"sorted": flag()}, 4
    indices = rng.integers(-size, size, (2, 2, 2))
    yield "Gather", 13, [x, indices], {"axis": axis}
    yield "GatherElements", 13, [x, indices], {"axis": axis}
    yield "GatherND", 13, [x, rng.integers(-2, 2, (shape[0], 3, 1))], {"batch_dims": 1}
    reduction = str(rng.choice(["add", "mul", "max", "min"]))
    yield "ScatterElements", 18, [x, indices, floats(2, 2, 2)], {"axis": axis, "reduction": reduction}
    yield "ScatterND", 18, [x, rng.integers(-2, 2, (3, 2)), floats(3, shape[2])], {"reduction": reduction}
    yield "OneHot", 11, [whole.astype("int64"), np.int64(5), floats(2)], {"axis": axis}
    yield "Compress", 11, [x, rng.random(size - 1) < 0.5], {"axis": axis}
    yield "NonZero", 13, [whole % 2], {}
    yield "Trilu", 14, [x, np.int64(axis)], {"upper": flag()}
    yield "ReverseSequence", 10, [x, rng.integers(1, shape[0] + 1, shape[1])], {}
    yield "Range", 11, [np.int64(axis), rng.integers(-9, 9), rng.choice([-2, 3])], {}
    yield "Range", 11, [floats(), floats(), np.float32(0.3)], {}
    yield "Div", 14, [whole, divisors], {}
    yield "Mod", 13, [whole, divisors], {"fmod": flag()}
    yield "Pow", 15, [whole, np.int64(3)], {}
    yield "Pow", 15, [x, np.int64(rng.integers(-2, 4))], {}
    yield "Gemm", 9, [floats(3, 3), floats(3, 3), floats(3)], {"transA": flag(), "transB": flag(), "beta": 0.3}
    yield "MatMul", 13, [x, floats(shape[2])], {}
    yield "Einsum", 12, [x, x], {"equation": "...ij, ...kj -> ...ik"}
    yield "Cast", 13, [x * 9], {"to": int(rng.choice([3, 6, 9, 10, 11]))}
    yield "Cast", 13, [whole], {"to": onnx.TensorProto.STRING}
    yield "Cast", 13, [whole.astype(str).astype(object)], {"to": int(rng.choice([1, 7]))}
    yield "Max", 13, [x.astype("float16"), floats(dtype="float16"), floats(1, dtype="float16")], {}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 20))])
def test_kernels_agree_with_onnxruntime(seed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for case in drawn(np.random.default_rng(seed)):
        model, feeds = model_of(*case)
        wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        for actual, expected in zip(ours(*case), wanted, strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=str(case), strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=str(case), strict=True)


def test_broadcasting_before_opset_7_starts_at_the_axis():
    x, y = np.zeros((2, 2), "float32"), np.float32([1, 2])
    assert ours("Add", 6, [x, y], {"broadcast": 1, "axis": 0})[0].tolist() == [[1, 1], [2, 2]]


def test_narrow_floats_are_summed_wide_and_rounded_once():
    (total,) = ours("ReduceSum", 13, [np.ones((4096, 2), "float16"), [0]], {"keepdims": 0})
    assert total.dtype == np.float16 and total.tolist() == [4096, 4096]


def test_random_ops_repeat_and_follow_their_distribution():
    case = "RandomNormal", 13, [], {"shape": [4000], "mean": 3.0, "scale": 2.0}
    (first,), (second,) = ours(*case), ours(*case)
    assert (first == second).all() and abs(first.mean() - 3) < 0.15 and abs(first.std() - 2) < 0.15
    assert irrun.load(model_of(*case)[0]).nodes[0].unstable == "random"
    (classes,) = ours("Multinomial", 13, [np.log(np.float32([[1, 3]]))], {"sample_size": 4000})
    assert abs(classes.mean() - 0.75) < 0.03
    assert abs(ours("Bernoulli", 15, [np.full(4000, 0.2)], {})[0].mean() - 0.2) < 0.03


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("Add", 14, [np.float32(1), np.int64(1)], {}), "same element type"),
        (("Relu", 14, [np.float32(1)], {"alpha": 1.0}), "no attribute alpha"),
        (("Gather", 13, [[1.0], [1]], {}), "out of bounds"),
        (("Div", 14, [[1], [0]], {}), "divided by zero"),
        (("Reshape", 14, [[1.0], [-2]], {}), "cannot take the shape"),
        (("ConstantOfShape", 13, [[1 << 20, 1 << 20, 1 << 8]], {}), "memory"),
        (("Unheard", 13, [[1.0]], {}), "no kernel"),
    ],
)
def test_what_the_standard_does_not_define_is_refused(case, message):
    with pytest.raises(irrun.IrrunError, match=message):
        ours(*case)


def test_other_ops_run_by_their_definition_or_are_labelled_as_delegated():
    def how(*case):
        model, feeds = model_of(*case)
        trace = irrun.run(irrun.load(model), feeds)
        return trace._steps[0].how, trace.outputs[0].tolist()

    assert how("SwiGLU", 28, [[800.0], [2.0]], {}) == ("decomposed", [1600.0])
    assert how("StringConcat", 20, [np.array(["a"], object)] * 2, {}) == ("delegated", ["aa"])
