"""Each TFLite kernel against LiteRT's interpreter, in float and on int8, with seeded options."""

import zlib
from typing import NamedTuple

import numpy as np
import pytest

import irrun
from irrun._dialects.registry import KERNELS
from irrun._dialects.tflite import executor  # noqa: F401  It registers the kernels.
from irrun._formats.tflite.reader import read_binary
from tflite_ir.building import Builder, interpreted, schema


class Case(NamedTuple):
    """Lists among the operands are constants of int32. `results` has a dtype for each, or None for the first's."""

    operands: list
    options: object = None
    results: tuple = (None,)


def options(name, **fields):
    return getattr(schema, f"{name}OptionsT")(**fields)


def cases(rng):
    def f(*shape):
        return rng.normal(size=shape).astype("f")

    def n(low, high):
        return int(rng.integers(low, high + 1))

    def flags(*shape):
        return rng.random(shape) < 0.5

    def whole(*shape):
        return (rng.integers(1, 9, shape) * rng.choice([-1, 1], shape)).astype("i")

    def coin():
        return bool(n(0, 1))

    x, image, axis = f(2, 3, 4), f(2, 7, 8, 4), n(-3, 2)
    fused = {"fusedActivationFunction": n(0, 3)}
    window = {"padding": n(0, 1), "strideW": n(1, 3), "strideH": n(1, 2), **fused}
    dilated = {**window, "dilationWFactor": n(1, 2), "dilationHFactor": n(1, 2)}
    for op in [
        "NEG",
        "ABS",
        "SIGN",
        "SQUARE",
        "EXP",
        "SIN",
        "COS",
        "TANH",
        "FLOOR",
        "CEIL",
        "ROUND",
        "RELU",
        "RELU6",
        "RELU_0_TO_1",
        "RELU_N1_TO_1",
    ]:
        yield op, Case([x * 3])
    for op in ["ELU", "HARD_SWISH", "LOGISTIC", "ZEROS_LIKE", "LOG_SOFTMAX"]:
        yield op, Case([x * 3])
    for op in ["SQRT", "RSQRT", "LOG"]:
        yield op, Case([np.abs(x) + 0.5])
    for op in ("Add", "Sub", "Mul", "Div"):
        yield op.upper(), Case([x, np.abs(f(3, 1)) + 0.1], options(op, **fused))
        yield op.upper(), Case([whole(3, 4), whole(4)], options(op))
    for op in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "PRELU"]:
        yield op, Case([x, f(3, 1)])
    for op in ["FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "STABLEHLO_AND"]:
        yield op, Case([whole(3, 4), whole(3, 4)])
    for op in ["ATAN2", "ADD_N", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]:
        yield op, Case([x, f(2, 3, 4)])
    for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
        yield op, Case([whole(9, 4), whole(4)], results=("bool",))
    for op in ("LOGICAL_AND", "LOGICAL_OR"):
        yield op, Case([flags(3, 4), flags(4)])
    for op in ("REAL", "IMAG", "COMPLEX_ABS"):
        yield op, Case([x + 1j * f(4)], results=("float32",))
    for op in ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]:
        yield op, Case([x, [axis, 1]], options("Reducer", keepDims=coin()))
    for op in ("REDUCE_ANY", "REDUCE_ALL"):
        yield op, Case([flags(2, 3, 4), [axis]], options("Reducer", keepDims=coin()))
    for op in ("Max", "Min"):
        yield f"ARG_{op.upper()}", Case([x, [axis]], options(f"Arg{op}", outputType=2), ("int32",))
    for op in ("MAX", "AVERAGE"):
        yield f"{op}_POOL_2D", Case([image], options("Pool2D", filterWidth=n(1, 3), filterHeight=n(2, 3), **window))
    for op, name in (("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")):
        way = n(0, 2)
        how = options(f"Resize{name}", alignCorners=way == 1, halfPixelCenters=way == 2)
        yield f"RESIZE_{op}", Case([image, [n(2, 15), n(2, 15)]], how)
    rows, columns = (
        (size - 1) * window[f"stride{side}"] + (3 if window["padding"] else 1) for size, side in ((7, "H"), (8, "W"))
    )
    masks = {name: n(0, 7) for name in ("beginMask", "endMask")}
    pads, turned = [[0, 0], [1, 2], [2, 0]], (coin(), coin())
    yield from {
        "POW": Case([np.abs(x), f(4)]),
        "RIGHT_SHIFT": Case([whole(4) * 99, np.abs(whole(4))]),
        "LOGICAL_NOT": Case([flags(5)]),
        "SELECT": Case([flags(2), x, -x], results=("float32",)),
        "SELECT_V2": Case([flags(4), x, f(3, 1)], results=("float32",)),
        "LEAKY_RELU": Case([x], options("LeakyRelu", alpha=0.3)),
        "GELU": Case([x], options("Gelu", approximate=coin())),
        "CAST": Case([x * 9], results=(rng.choice(["int32", "bool", "int64"]),)),
        "BITCAST": Case([whole(3, 2)], results=(rng.choice(["uint8", "int64", "uint32"]),)),
        "RESHAPE": Case([x, [4, -1]]),
        "SQUEEZE": Case([f(1, 3, 1)], options("Squeeze", squeezeDims=[-1] * coin())),
        "EXPAND_DIMS": Case([x, [axis]]),
        "TRANSPOSE": Case([x, rng.permutation(3).tolist()]),
        "BROADCAST_TO": Case([f(3, 1), [2, 3, 4]]),
        "BROADCAST_ARGS": Case([np.array([3, 1], "i"), [2, 1, 4]]),
        "TILE": Case([x, [1, 2, 3]]),
        "REVERSE_V2": Case([x, [axis]]),
        "CONCATENATION": Case([x, -x], options("Concatenation", axis=axis)),
        "PACK": Case([x, -x], options("Pack", valuesCount=2, axis=axis)),
        "UNPACK": Case([x], options("Unpack", num=3, axis=-2), (None,) * 3),
        "SPLIT": Case([[-1], x], options("Split", numSplits=2), ("float32",) * 2),
        "SPLIT_V": Case([x, [1, -1, 1], [2]], options("SplitV", numSplits=3), (None,) * 3),
        "SLICE": Case([x, [0, 1, 1], [1, -1, 2]]),
        "STRIDED_SLICE": Case(
            [x, [1, 0, -1], [2, 3, 0], [1, 2, -2]], options("StridedSlice", shrinkAxisMask=n(0, 1), **masks)
        ),
        "DYNAMIC_UPDATE_SLICE": Case([x, f(1, 2, 2), [n(-1, 3), n(-1, 3), n(-1, 3)]]),
        "PAD": Case([x, pads]),
        "PADV2": Case([x, pads, f()]),
        "MIRROR_PAD": Case([x, pads], options("MirrorPad", mode=n(0, 1))),
        "GATHER": Case([x, rng.integers(0, 3, (2, 5)).tolist()], options("Gather", axis=n(1, 2), batchDims=n(0, 1))),
        "EMBEDDING_LOOKUP": Case([[1, 0, 1], x], results=("float32",)),
        "GATHER_ND": Case([x, [[1, 2], [0, 1]]]),
        "SCATTER_ND": Case([[[1], [0], [1]], f(3, 4), [2, 4]], results=("float32",)),
        "SPACE_TO_DEPTH": Case([f(2, 4, 6, 3)], options("SpaceToDepth", blockSize=2)),
        "DEPTH_TO_SPACE": Case([f(2, 3, 2, 8)], options("DepthToSpace", blockSize=2)),
        "SPACE_TO_BATCH_ND": Case([image, [2, 3], [[1, 0], [0, 1]]]),
        "BATCH_TO_SPACE_ND": Case([f(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]]),
        "SHAPE": Case([x], options("Shape", outType=2), ("int32",)),
        "RANK": Case([x], results=("int32",)),
        "FILL": Case([[2, 3], f()], results=("float32",)),
        "RANGE": Case([np.array(each, "i") for each in (9, n(-5, 3), -n(1, 3))]),
        "ONE_HOT": Case([[[0, 2], [5, 1]], np.array(3, "i"), f(), f()], options("OneHot", axis=n(-1, 2)), ("float32",)),
        "WHERE": Case([flags(3, 4)], results=("int64",)),
        "TOPK_V2": Case([whole(3, 9), np.array(4, "i")], results=(None, "int32")),
        "FULLY_CONNECTED": Case([x, f(5, 4), f(5)], options("FullyConnected", keepNumDims=coin(), **fused)),
        "BATCH_MATMUL": Case([f(2, 1, 4, 4), f(3, 4, 4)], options("BatchMatMul", adjX=turned[0], adjY=turned[1])),
        "CONV_2D": Case([image, f(6, 2, 3, 4 // n(1, 2)), f(6)], options("Conv2D", **dilated)),
        "DEPTHWISE_CONV_2D": Case(
            [image, f(1, 2, 3, 8), f(8)], options("DepthwiseConv2D", depthMultiplier=2, **dilated)
        ),
        "CONV_3D": Case([f(1, 4, 6, 7, 2), f(2, 3, 2, 2, 3), f(3)], options("Conv3D", strideD=2, **dilated)),
        "TRANSPOSE_CONV": Case(
            [[2, rows, columns, 5], f(5, 3, 3, 4), image, f(5)], options("TransposeConv", **window), ("float32",)
        ),
        "CUMSUM": Case([x, np.array(axis, "i")], options("Cumsum", exclusive=coin(), reverse=coin())),
        "SOFTMAX": Case([x], options("Softmax", beta=0.7)),
        "L2_NORMALIZATION": Case([x], options("L2Norm")),
        "STABLEHLO_PAD": Case(
            [f(2, 3), f()],
            options("StablehloPad", edgePaddingLow=[1, 0], edgePaddingHigh=[0, 2], interiorPadding=[1, 0]),
        ),
        "STABLEHLO_GATHER": Case(
            [f(5, 3), [[4], [1]]],
            options(
                "StablehloGather",
                offsetDims=[1],
                collapsedSliceDims=[0],
                startIndexMap=[0],
                indexVectorDim=1,
                sliceSizes=[1, 3],
            ),
        ),
    }.items()


def built(op, case, results, scales=None):
    """The model and its arguments. With `scales`, one for each operand and result, its floats are on int8."""
    b, count, args = Builder(), len(case.operands), []
    b.subgraph("main", [], list(range(count, count + len(results))))
    for index, given in enumerate([*case.operands, *results]):
        array, fields = np.array(given, "i") if isinstance(given, list) else given, {}
        if scales and array.dtype == "f":
            (scale, zero, dtype), limits = scales[index], np.iinfo(scales[index][2])
            array = np.asarray(np.clip(np.rint(array / scale) + zero, limits.min, limits.max)).astype(dtype)
            fields["quantization"] = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        if isinstance(given, list) or (
            op in WEIGHTED and 0 < index < count and array.ndim < 5 and given.shape[1:3] != (7, 8)
        ):
            fields["data"] = array.tobytes()
        elif index < count:
            b.graph.inputs.append(index)
            args.append(array)
        b.tensor(f"t{index}", list(array.shape), array.dtype.name.upper(), **fields)
    b.op(op, list(range(count)), b.graph.outputs, case.options)
    return b.bytes(), args


def in_float(op, case):
    """With the results' shapes, which a first run of LiteRT tells."""
    dtypes = [each or np.asarray(case.operands[0]).dtype for each in case.results]
    expected = interpreted(*built(op, case, [np.zeros((1, 1) if "STABLEHLO" in op else (), each) for each in dtypes]))
    return *built(op, case, expected), expected


def loaded(data, tmp_path, args):
    (tmp_path / "m.tflite").write_bytes(data)
    return irrun.load(tmp_path / "m.tflite", args)


WEIGHTED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
OPS = sorted({op for op, _ in cases(np.random.default_rng(0))})
SAME_SCALE = [
    "MAX_POOL_2D",
    "AVERAGE_POOL_2D",
    "MAXIMUM",
    "CONCATENATION",
    "PAD",
    "RESHAPE",
    "GATHER",
    "RESIZE_BILINEAR",
    "REDUCE_MAX",
]
OWN_SCALE = [
    *WEIGHTED,
    *["ADD", "SUB", "MUL", "MEAN", "SUM", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "GELU", "EXP", "RSQRT", "ABS"],
]
FIXED_SCALE = {
    "SOFTMAX": (1 / 256, -128),
    "LOGISTIC": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


def sampled(op, count):
    for seed in range(count):
        yield from (case for name, case in cases(np.random.default_rng([zlib.crc32(op.encode()), seed])) if name == op)


@pytest.mark.parametrize("op", OPS)
def test_a_kernel_gives_what_litert_does(op):
    for case in sampled(op, 8):
        data, args, expected = in_float(op, case)
        outputs = irrun.run(read_binary(data, None).build("main"), args).outputs
        for ours, theirs in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


def test_every_kernel_is_tried():
    with_subgraphs = {"IF", "WHILE", "CALL", "STABLEHLO_COMPOSITE", "STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"}
    kernels = {op.removeprefix("tflite.") for op in KERNELS if op.startswith("tflite.")}
    assert kernels - set(OPS) == with_subgraphs | {"QUANTIZE", "DEQUANTIZE"}


def on_int8(op, case):
    *_, expected = in_float(op, case)

    def scale_for(*arrays, zero=5):
        return float(max(np.abs(each).max() for each in arrays) / 120) or 1.0, zero, "int8"

    tensors = [np.asarray(each) for each in (*case.operands, *expected)]
    scales = [scale_for(each) for each in tensors]
    if op in SAME_SCALE:
        scales = [scale_for(*(each for each in tensors if each.dtype == "f"))] * len(tensors)
    if op in FIXED_SCALE:
        scales[-1] = *FIXED_SCALE[op], "int8"
    if op in WEIGHTED:
        scales[1] = scale_for(tensors[1], zero=0)
        scales[-2] = scales[2 if op == "TRANSPOSE_CONV" else 0][0] * scales[1][0], 0, "int32"
    return built(op, case, expected, scales)


@pytest.mark.parametrize("op", [*SAME_SCALE, *OWN_SCALE, *FIXED_SCALE])
def test_on_int8_it_is_within_a_step_of_litert_and_no_fault(op, tmp_path):
    for case in (
        each for each in sampled(op, 3) if np.asarray(each.operands[-1 if op in WEIGHTED else 0]).dtype == "f"
    ):
        data, args = on_int8(op, case)
        program = loaded(data, tmp_path, args)
        (ours,), (theirs,) = irrun.run(program).outputs, interpreted(data, args)
        assert ours.dtype == np.int8 and len(np.unique(ours)) > 1
        assert np.abs(ours.astype(int) - theirs).max() <= 1
        for xnnpack in (True, False):
            irrun.check(program, backend=irrun.backend("litert", xnnpack=xnnpack)).assert_ok()
