"""For each ONNX op that has a rewrite of its own, a function that draws a valid call of it."""

import math

import numpy as np
from onnx import helper, numpy_helper

from rewrites.onnx_ops import FLOATS, NUMBERS, SIGNED, UNSIGNED, Fixed

SAMPLERS = {}
RELATIVE = set()  # Ops whose every element is right to its own last digits.
ANY = (*NUMBERS, "bool")


def samples(names, *, relative=False):
    def declare(sampler):
        ops = [name if "." in name else f"onnx.{name}" for name in names.split()]
        SAMPLERS.update(dict.fromkeys(ops, sampler))
        RELATIVE.update(ops if relative else ())
        return sampler

    return declare


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def operand(d, least=1, most=3, among=NUMBERS, low=1):
    return d.data(d.shape(least, most, low), d.dtype(among))


def broadcasting(d, shape):
    return [d.pick(size, size, 1) for size in shape[d.int(0, len(shape)) :]]


# Elementwise.


@samples(
    """Relu Abs Sign Floor Ceil Round IsNaN Neg Reciprocal Not BitwiseNot Expm1 Log1p Sigmoid Softplus Tanh Sinh Cosh
    Asinh Acosh Atanh Atan Asin Acos Tan Erf Softsign Mish Elu Selu Celu Swish LeakyRelu ThresholdedRelu IsInf""",
    relative=True,
)
def unary(d):
    dtype = d.dtype(FLOATS if d.op == "Erf" else (*ANY, "uint64", "uint32"))
    named = {"alpha": d.pick(None, 0.5, 1.75), "gamma": d.pick(None, 2.0)}
    flags = {"detect_negative": d.flag(), "detect_positive": d.flag()}
    return d.call(d.data([d.size(), 24], dtype, wide=True), **named, **flags)


@samples("Gelu HardSigmoid HardSwish Shrink")
def activation(d):
    named = {name: d.pick(None, 0.25, 1.5) for name in ("alpha", "beta", "bias", "lambd")}
    return d.call(d.data([d.size(), 24], d.dtype(FLOATS)) * 3, approximate=d.pick(None, "tanh"), **named)


@samples("com.microsoft.Gelu com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.QuickGelu")
def fused_activation(d):
    x = d.data([d.size(), 24], dtype := d.pick("float32", "float16")) * 3
    has_bias = d.op == "BiasGelu" or (d.op == "FastGelu" and d.flag())
    return d.call(x, *[d.plain([24], dtype)] * has_bias, alpha=d.pick(None, 1.25) if d.op == "QuickGelu" else None)


@samples(
    """PRelu GreaterOrEqual LessOrEqual Greater Less Equal Sub And Or Xor BitwiseAnd BitwiseOr BitwiseXor
    Max Min Add Mul""",
    relative=True,
)
def binary(d):
    shape, dtype = [*d.shape(0, 2), 12], d.dtype((*ANY, *UNSIGNED))
    others = d.int(0, 2) if d.op in ("Max", "Min") else 1
    return d.call(
        d.data(shape, dtype, wide=True), *(d.data(broadcasting(d, shape), dtype, wide=True) for _ in range(others))
    )


@samples("Sum Mean")
def variadic(d):
    x = operand(d)
    return d.call(x, *(d.data(broadcasting(d, x.shape), x.dtype.name) for _ in range(d.int(0, 3))))


@samples("Clip", relative=True)
def clip(d):
    x = d.data([d.size(), 12], dtype := d.dtype(), wide=True)
    bounds = {"min": d.pick(None, 0, 1, 3), "max": d.pick(None, 2, 4)}
    given = {k: d.given(v, dtype) if d.opset >= 11 else float(v) for k, v in bounds.items() if v is not None}
    return d.call(x, **given)


@samples("Where", relative=True)
def where(d):
    shape, dtype = d.shape(0), d.dtype(ANY, 1)
    return d.call(*(d.data(broadcasting(d, shape), each) for each in ("bool", dtype, dtype)))


@samples("Mod", relative=True)
def mod(d):
    shape, dtype = [d.size(), 12], d.dtype(("float32", "float16", *SIGNED, *UNSIGNED))
    x, y = d.data(shape, dtype, wide=True), d.data(shape, dtype, wide="float" not in dtype)
    if "float" not in dtype:
        y = np.where((y == 0) | (y + 1 == 0), 3, y).astype(dtype)
    return d.call(x, y, fmod=1 if "float" in dtype else d.flag())


@samples("Pow")
def power(d):
    x = d.data([d.size(), 12], dtype := d.dtype())
    if "float" not in dtype:
        return d.call(x, Fixed(np.array(d.int(1, 5), dtype)) if d.flag() else abs(d.data(x.shape, dtype)))
    return d.call(
        x, Fixed(np.array(d.pick(0.5, 2, 3, -1, -2, 7, 1.5), dtype)) if d.int(0, 2) else d.data(x.shape, dtype)
    )


@samples("BitShift")
def shift(d):
    x = d.data([d.size(), 12], d.dtype(UNSIGNED), wide=True)
    return d.call(
        x, d.indices(x.shape, 8 * x.itemsize, negative=False).astype(x.dtype), direction=d.pick("LEFT", "RIGHT")
    )


@samples("Cast CastLike", relative=True)
def cast(d):
    source, target = d.dtype(ANY), d.pick(*ANY)
    is_defined = "float" not in source or "int" not in target
    x = d.data([d.size(), 12], source, wide=True) if is_defined else abs(d.plain([d.size(), 12], source) * 9)
    return d.call(x, to=code(target), target_type=np.zeros(1, target))


# Moving data.


@samples("Reshape")
def reshape(d):
    x = operand(d, 2, 4, ANY)
    return d.call(x, shape=d.pick([-1], [0, -1], [-1, 1, x.shape[-1]]))


@samples("Flatten")
def flatten(d):
    x = operand(d, among=ANY)
    return d.call(x, axis=d.pick(None, d.axis(x.ndim), x.ndim))


@samples("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape(1, 4, 2)
    axes = d.axes(len(shape))
    ones = [1 if axis in axes or axis - len(shape) in axes else size for axis, size in enumerate(shape)]
    if d.op == "Unsqueeze":
        return d.call(d.data([size for size in ones if size > 1], d.dtype(ANY)), axes=axes)
    return d.call(d.data(ones, d.dtype(ANY)), axes=d.pick(axes, axes, None))


@samples("Transpose")
def transpose(d):
    x = operand(d, 2, 4, ANY)
    return d.call(x, perm=d.pick(None, [axis % x.ndim for axis in d.axes(x.ndim, x.ndim)]))


@samples("Concat")
def concat(d):
    x = operand(d, among=ANY)
    return d.call(x, d.data(x.shape, x.dtype.name), axis=d.axis(x.ndim))


@samples("Expand")
def expand(d):
    shape = d.shape(1, 4)
    return d.call(d.data(broadcasting(d, shape), d.dtype(ANY)), shape=broadcasting(d, shape) or [1])


@samples("Tile")
def tile(d):
    x = operand(d, among=ANY)
    return d.call(x, repeats=d.ints(x.ndim, 1, 3))


@samples("Slice")
def slice_(d):
    x = operand(d, among=ANY, low=3)
    axes = d.axes(x.ndim)
    steps = [d.pick(1, 1, 2, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    ends = [(d.pick(0, 1, -9, -3), d.pick(-1, 2, 3, 2**63 - 1))[:: 1 if step > 0 else -1] for step in steps]
    return d.call(x, starts=[each[0] for each in ends], ends=[each[1] for each in ends], axes=axes, steps=steps)


@samples("Split")
def split(d):
    shape, count, length = d.shape(), d.int(2, 3), d.size(3)
    lengths = [length] * count if (is_even := d.flag()) else d.ints(count, 1, 3)
    shape[axis := d.axis(len(shape))] = sum(lengths) - (d.flag() if is_even and d.opset >= 18 else 0)
    named = {"num_outputs": count} if is_even else {"split": lengths}
    return d.call(d.data(shape, d.dtype(ANY)), axis=axis, results=count, **named)


@samples("Pad")
def pad(d):
    x, mode = (
        operand(d, among=ANY, low=3),
        d.pick("constant", "constant", "edge", "reflect", *["wrap"] * (d.opset > 18)),
    )
    axes = d.axes(x.ndim) if d.opset >= 18 and d.flag() else None
    pads = d.ints(2 * len(axes or x.shape), -1, 6)
    value = {"value": 2.0, "constant_value": d.given(1, x.dtype)} if mode == "constant" and d.flag() else {}
    return d.call(x, pads=pads, axes=axes, mode=mode, **value)


@samples("CenterCropPad")
def center_crop_pad(d):
    x = operand(d)
    axes = d.pick(None, d.axes(x.ndim))
    return d.call(x, shape=d.ints(len(axes or x.shape), 1, 7), axes=axes)


@samples("DepthToSpace SpaceToDepth")
def blocks(d):
    size = d.int(2, 3)
    factors = [1, size * size, 1, 1] if d.op == "DepthToSpace" else [1, 1, size, size]
    x = d.data([d.size(1, 3) * each for each in factors], d.dtype())
    return d.call(x, blocksize=size, mode=d.pick("DCR", "CRD"))


@samples("Trilu EyeLike")
def triangle(d):
    x = operand(d, 2, 2 if d.op == "EyeLike" else 3, ANY)
    return d.call(x, k=d.pick(None, d.int(-3, 3)), upper=d.flag(), dtype=d.pick(None, code("int32")))


@samples("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(np.array([3], d.pick(*ANY)))
    return d.call(d.given(d.shape()), value=d.pick(None, value))


@samples("Range")
def range_(d):
    dtype, sign = d.dtype(("float32", "float64", "int16", "int32", "int64")), d.pick(1, -1)
    start, step = d.int(-3, 3), sign * d.pick(1, 2, 3, *[0.75] * ("float" in dtype))
    return d.call(*(d.given(each, dtype) for each in (start, start + sign * d.size(1, 9), step)))


# Gathers and scatters.


@samples("Gather")
def gather(d):
    x = operand(d, among=ANY)
    axis = d.axis(x.ndim)
    return d.call(x, d.given(d.indices(d.shape(0, 2), x.shape[axis]), d.pick("int32", "int64")), axis=axis)


@samples("GatherElements Scatter ScatterElements")
def elements(d):
    x, reduction = operand(d, low=2), _reduction(d)
    axis, shape = d.axis(x.ndim), [size - d.flag() for size in x.shape]
    if reduction or d.op == "GatherElements":
        indices = d.indices(shape, x.shape[axis])
    else:  # Which of two updates of one place wins is left open.
        indices = d.random.random(shape).argsort(axis) - x.shape[axis] * d.flag() * (d.opset >= 11)
    updates = None if d.op == "GatherElements" else d.data(shape, x.dtype.name)
    return d.call(x, d.given(indices), updates=updates, axis=axis, reduction=reduction)


def _reduction(d):
    return d.pick(None, *("add", "mul") * (d.opset >= 16), *("max", "min") * (d.opset >= 18))


@samples("GatherND")
def gather_nd(d):
    x = operand(d, 2, 4, ANY)
    batch = d.flag() if d.opset >= 12 else 0
    shape = [*x.shape[:batch], *d.shape(0, 2)]
    columns = [d.indices(shape, size) for size in x.shape[batch : d.int(batch + 1, x.ndim)]]
    return d.call(x, d.given(np.stack(columns, -1)), batch_dims=batch)


@samples("ScatterND")
def scatter_nd(d):
    x, reduction = operand(d, low=2), _reduction(d)
    depth, shape = d.int(1, x.ndim), d.pick([2], [1, 2], [])
    places = d.random.choice(math.prod(x.shape[:depth]), shape, replace=bool(reduction))
    indices = np.stack(np.unravel_index(places, x.shape[:depth]), -1) - np.array(x.shape[:depth]) * d.flag()
    return d.call(x, d.given(indices), d.data([*shape, *x.shape[depth:]], x.dtype.name), reduction=reduction)


@samples("MaxUnpool")
def max_unpool(d):
    x = operand(d, 3, 4)
    size = d.ints(x.ndim - 2, 2, 3)
    indices = d.random.permutation(x.size * math.prod(size))[: x.size].reshape(x.shape)
    return d.call(x, indices, kernel_shape=size, strides=size)


@samples("OneHot")
def one_hot(d):
    indices, depth = d.indices(d.shape(), 6), d.given(d.int(2, 5), d.pick("int64", "float32"))
    values = d.given([2, 5], d.dtype(operand=2))
    return d.call(indices, depth, values, axis=d.pick(None, d.axis(indices.ndim + 1)))


@samples("ReverseSequence")
def reverse_sequence(d):
    x, batch = operand(d, 2), d.flag()
    lengths = d.indices([x.shape[batch]], x.shape[1 - batch], negative=False) + 1
    return d.call(x, d.given(lengths), batch_axis=batch, time_axis=1 - batch)


# Reductions, scans and searches.


@samples(
    "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)
def reduce(d):
    x = operand(d, among=FLOATS if "Log" in d.op else ANY)
    x, axes = abs(x) if d.op == "ReduceLogSum" else x, d.axes(x.ndim)
    is_operand = "axes" not in d.schema.attributes
    axes = d.pick(None, axes, np.array(axes) if is_operand else axes)
    return d.call(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.pick(0, 0, 1))


@samples("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d):
    return d.call(operand(d, 3, 4), p=d.pick(None, 1, 3))


@samples("CumSum CumProd LogCumSumExp")
def scan(d):
    x = operand(d)
    return d.call(x, axis=d.axis(x.ndim), exclusive=d.flag(), reverse=d.flag())


@samples("Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization")
def along_axis(d):
    x = operand(d, 2)
    named = {"keepdims": d.flag(), "select_last_index": d.flag(), "p": d.int(1, 2)}
    return d.call(x, axis=d.pick(None, d.axis(x.ndim)), **named)


@samples("TopK")
def top_k(d):
    x, k = operand(d, low=3), d.int(1, 3)
    return d.call(x, k=k, K=[k], axis=d.axis(x.ndim), largest=d.flag(), results=2)


@samples("Unique")
def unique(d):
    x = operand(d, among=ANY)
    x = x.round().clip(-1, 1) if x.dtype != bool else x
    return d.call(x, axis=d.pick(None, d.axis(x.ndim)), sorted=d.flag(), results=d.pick(1, 4, 4))


@samples("NonZero")
def non_zero(d):
    x = operand(d, among=ANY)
    return d.call(np.where(d.data(x.shape, "bool"), x, x.dtype.type(0)))


@samples("Compress")
def compress(d):
    x = operand(d, low=2)
    axis = d.pick(None, d.axis(x.ndim))
    return d.call(x, d.data([(x.size if axis is None else x.shape[axis]) - d.flag()], "bool"), axis=axis)


# Windows.


def _window(d, rank):
    size = d.ints(rank, 1, 3)
    named = {
        "kernel_shape": size,
        "strides": d.pick(None, d.ints(rank, 1, 3)),
        "dilations": d.pick(None, d.ints(rank, 1, 2)),
    }
    if d.int(0, 3):
        return named | {"pads": [d.int(0, each - 1) for each in size * 2]}
    return named | {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")}


def _image(d, channels, rank):
    return d.data([d.size(1, 2), channels, *(d.size(5, 7) for _ in range(rank))], d.dtype())


@samples("MaxPool AveragePool LpPool")
def pool(d):
    window = _window(d, rank := d.pick(1, 2, 2, 3))
    named = {"ceil_mode": d.flag() if "pads" in window else None, "count_include_pad": d.flag(), "p": d.int(1, 3)}
    results = d.int(1, 2) if d.op == "MaxPool" else 1
    return d.call(_image(d, d.size(1, 2), rank), storage_order=d.flag(), results=results, **window, **named)


@samples("LRN")
def local_response(d):
    return d.call(operand(d, 4, 4), size=d.int(1, 5), alpha=d.pick(None, 0.5), beta=d.pick(None, 0.5), bias=2.0)


@samples("Conv ConvTranspose")
def convolution(d):
    window, group, (inner, outer) = _window(d, rank := d.pick(1, 2, 2, 3)), d.int(1, 2), d.ints(2, 1, 2)
    x = _image(d, group * inner, rank)
    channels = [group * outer, inner] if d.op == "Conv" else [group * inner, outer]
    weight, bias = d.plain([*channels, *window["kernel_shape"]], x.dtype), d.plain([group * outer], x.dtype)
    extra = [d.int(0, stride - 1) for stride in window["strides"] or [1] * rank]
    return d.call(x, d.given(weight, x.dtype), B=d.pick(None, bias), group=group, output_padding=extra, **window)


@samples("Col2Im")
def fold(d):
    rank = d.int(2, 3)
    size, strides, dilations, pads = d.ints(rank, 1, 3), d.ints(rank, 1, 3), d.ints(rank, 1, 2), d.ints(2 * rank, 0, 2)
    image = [d.size(5, 6) for _ in size]
    axes = zip(image, size, strides, dilations, pads[:rank], pads[rank:], strict=True)
    count = math.prod((n + low + high - (k - 1) * gap - 1) // step + 1 for n, k, step, gap, low, high in axes)
    x = d.data([d.size(1, 2), d.int(1, 2) * math.prod(size), count], d.dtype(FLOATS))
    return d.call(x, image_shape=image, block_shape=size, strides=strides, dilations=dilations, pads=pads)
