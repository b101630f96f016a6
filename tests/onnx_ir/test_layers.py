"""The kernels of networks' layers against ONNX Runtime, on seeded random attributes and opsets."""

import copy
import math
import zlib

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import irrun

onnxruntime = pytest.importorskip("onnxruntime")

DRAWS = 12
MICROSOFT = "com.microsoft"
LAYERS = {}


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def flag(self):
        return self.int(0, 1)

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def between(self, low, high, *shape):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def bytes(self, dtype, *shape):
        return np.asarray(self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)

    def maybe(self, value):
        return value if self.flag() else None


def model_of(op, inputs, attrs, opset, outputs):
    domain, _, op = op.rpartition(".")
    inputs = list(inputs)
    while inputs[-1] is None:
        inputs.pop()
    names = ["" if each is None else f"x{index}" for index, each in enumerate(inputs)]
    feeds = {name: np.asarray(each) for name, each in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attrs)],
        "layer",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def on_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def on_onnxruntime_as_weights(model, feeds):
    """It cannot be fed integers of four bits."""
    model = copy.deepcopy(model)
    model.graph.ClearField("input")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feeds.items())
    return on_onnxruntime(model, {})


def on_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def agree(op, inputs, attrs, opset=21, outputs=1, oracle=on_onnxruntime, steps=0):
    """`steps` is by how much integers may differ, where a float near a tie is rounded."""
    model, feeds = model_of(op, inputs, attrs, opset, outputs)
    expected = oracle(model, feeds)
    context = f"{op}-{opset} {attrs} {[x.tolist() if x.size < 9 else x.shape for x in feeds.values()]}"
    for ours, theirs in zip(irrun.run(model, feeds).outputs, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), context
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=5e-5, err_msg=context)
        else:
            difference = abs(ours.astype(int) - theirs)
            assert difference.max(initial=0) <= steps and np.count_nonzero(difference) <= 1 + ours.size // 50, context


def layer(function):
    LAYERS[function.__name__] = function
    return function


def windowed(d, rank, *, dilated=True):
    """ONNX Runtime takes no dilation with automatic padding, nor a pool's padding as wide as its kernel."""
    size = d.ints(1, 3, rank)
    attrs = {"kernel_shape": size, "strides": d.ints(1, 3, rank)}
    padding = d.one("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if padding == "NOTSET":
        attrs["pads"] = [d.int(0, each - 1) for each in size * 2]
    else:
        attrs["auto_pad"] = padding
    if padding.startswith("SAME"):
        attrs["strides"] = list(map(min, attrs["strides"], size))
    elif dilated:
        attrs["dilations"] = d.ints(1, 2, rank)
    return attrs


@layer
def conv(d):
    rank, group = d.int(1, 3), d.int(1, 3)
    attrs = windowed(d, rank) | {"group": group}
    x, w = d.floats(2, 2 * group, *d.ints(5, 8, rank)), d.floats(3 * group, 2, *attrs["kernel_shape"])
    agree("Conv", [x, w, d.maybe(d.floats(len(w)))], attrs, d.one(9, 11, 22))


@layer
def conv_transpose(d):
    rank, group = d.int(1, 3), d.int(1, 2)
    attrs = windowed(d, rank) | {"group": group}
    x, w = d.floats(2, 2 * group, *d.ints(4, 6, rank)), d.floats(2 * group, 3, *attrs["kernel_shape"])
    if "pads" in attrs and d.flag():
        del attrs["pads"]
        axes = zip(x.shape[2:], attrs["strides"], attrs["kernel_shape"], attrs["dilations"], strict=True)
        attrs["output_shape"] = [(n - 1) * s + (k - 1) * gap + d.int(0, s) for n, s, k, gap in axes]
    else:
        attrs["output_padding"] = [d.int(0, stride - 1) for stride in attrs["strides"]]
    agree("ConvTranspose", [x, w, d.maybe(d.floats(3 * group))], attrs, d.one(11, 22))


@layer
def deform_conv(d):
    group, offset_group, stride, gap = d.int(1, 2), d.int(1, 2), d.int(1, 2), d.int(1, 2)
    counts = [(extent + 1 - (size - 1) * gap - 1) // stride + 1 for extent, size in ((6, 2), (7, 3))]
    attrs = {"group": group, "offset_group": offset_group, "pads": [1, 0, 0, 1]}
    offset, mask = d.floats(2, offset_group * 12, *counts), d.floats(2, offset_group * 6, *counts)
    inputs = [d.floats(2, 4, 6, 7), d.floats(6, 4 // group, 2, 3), offset, d.floats(6), d.maybe(mask)]
    agree("DeformConv", inputs, attrs | {"strides": [stride] * 2, "dilations": [gap] * 2}, d.one(19, 22))


@layer
def max_pool(d):
    rank, opset = d.int(1, 3), d.one(9, 10, 12, 22)
    attrs = windowed(d, rank, dilated=opset > 9) | {"storage_order": d.flag()}
    attrs |= {"ceil_mode": d.flag()} if opset > 9 else {}
    x = np.round(d.floats(2, 3, *d.ints(5, 8, rank)) * 2)  # With ties.
    agree("MaxPool", [x.astype(np.int8) if opset > 11 and d.flag() else x], attrs, opset, d.int(1, 2))


@layer
def average_pool(d):
    rank, opset, counts_padding = d.int(1, 3), d.one(9, 11, 19, 22), d.flag()
    ceil = {"ceil_mode": 1} if opset > 18 and d.flag() else {}
    attrs = windowed(d, rank, dilated=opset > 18 and not (ceil and counts_padding)) | ceil
    agree("AveragePool", [d.floats(2, 3, *d.ints(5, 8, rank))], attrs | {"count_include_pad": counts_padding}, opset)


@layer
def other_pools(d):
    rank, opset = d.int(1, 3), d.one(11, 18)
    x, attrs = d.floats(2, 3, *d.ints(5, 8, rank)), windowed(d, rank, dilated=opset > 11)
    agree("LpPool", [x], attrs | {"p": d.int(1, 3)} | ({"ceil_mode": d.flag()} if opset > 11 else {}), opset)
    agree(*d.one(("GlobalLpPool", [x], {"p": 3}), ("GlobalMaxPool", [x], {}), ("GlobalAveragePool", [x], {})))


@layer
def max_unpool(d):
    x, shape = d.floats(1, 2, 2, 3), d.maybe(np.array([1, 2, 5, 7]))
    indices = d.rng.permutation(48)[:12].reshape(x.shape)
    agree("MaxUnpool", [x, indices, shape], {"kernel_shape": [2, 2], "strides": [2, 2]}, d.one(9, 11))


TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")


@layer
def resize(d):
    opset, mode = d.one(11, 13, 18, 19), d.one("nearest", "linear", "cubic")
    more = {11: ("tf_half_pixel_for_nn",) * (mode == "nearest"), 19: ("half_pixel_symmetric",)}.get(opset, ())
    attrs = {"mode": mode, "coordinate_transformation_mode": d.one(*TRANSFORMATIONS, *more), "extrapolation_value": 7.0}
    if mode == "nearest":
        attrs["nearest_mode"] = d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": d.one(-0.5, -0.75), "exclude_outside": d.flag()}
    roi = np.float32([0, 0, *d.between(-0.2, 0.3, 2), 1, 1, *d.between(0.6, 1.2, 2)])
    # No axis keeps its size: ONNX Runtime would then skip the crop.
    scales = np.float32([1, 1, d.one(0.5, 0.75, 1.5, 2), d.one(0.25, 1.25, 3)])
    no_scales = np.float32([]) if opset == 11 else None
    target = [scales] if d.flag() else [no_scales, np.array([1, 2, d.one(1, 4, 16), d.one(2, 4, 16)])]
    agree("Resize", [d.floats(1, 2, d.int(5, 7), d.int(5, 7)), roi, *target], attrs, opset)


@layer
def resize_with_antialiasing(d):
    attrs = {"mode": d.one("linear", "cubic"), "antialias": 1, "axes": d.one([2, 3], [3, 1], [-1, -2])}
    attrs |= {"coordinate_transformation_mode": d.one(*TRANSFORMATIONS[:4]), "exclude_outside": d.flag()}
    attrs["keep_aspect_ratio_policy"] = d.one("stretch", "not_larger", "not_smaller")
    # Powers of two: the reference is a whole pixel off where a rounded scale just misses one.
    agree("Resize", [d.floats(1, 4, 8, 16), None, None, np.array(d.ints(2, 11, 2))], attrs, 19, oracle=on_reference)


@layer
def old_resize(d):
    op, opset, least = d.one(("Upsample", 9, 1), ("Resize", 10, 0.4))
    scales = np.float32([1, 1, *d.between(least, 3, 2)])
    agree(op, [d.floats(1, 2, 5, 6), scales], {"mode": d.one("nearest", "linear")}, opset)


@layer
def grid_sample(d):
    opset, mode = d.one(16, 20), d.one("nearest", "linear", "cubic")
    rank = 2 if opset == 16 or mode == "cubic" else d.int(2, 3)
    attrs = {"mode": "bi" + mode if opset == 16 and mode != "nearest" else mode, "align_corners": d.flag()}
    attrs["padding_mode"] = d.one("zeros", "border", "reflection")
    agree("GridSample", [d.floats(2, 3, *d.ints(2, 5, rank)), d.floats(2, *d.ints(1, 4, rank), rank)], attrs, opset)


@layer
def affine_grid(d):
    rank = d.int(2, 3)
    inputs = [d.floats(2, rank, rank + 1), np.array([2, 1, *d.ints(2, 5, rank)])]
    agree("AffineGrid", inputs, {"align_corners": d.flag()}, 20)


@layer
def roi_align(d):
    opset, corners = d.one(10, 16), d.between(-3, 9, 4, 2)
    attrs = {"mode": d.one("avg", "max"), "output_height": d.int(1, 3), "output_width": d.int(1, 3)}
    attrs |= {"sampling_ratio": d.int(0, 2), "spatial_scale": d.one(1.0, 0.5)}
    attrs |= {"coordinate_transformation_mode": d.one("half_pixel", "output_half_pixel")} if opset > 10 else {}
    rois = np.concatenate((corners, corners + d.between(0.1, 6, 4, 2)), 1)
    agree("RoiAlign", [d.floats(2, 3, 8, 9), rois, np.array(d.ints(0, 1, 4))], attrs, opset)


@layer
def non_max_suppression(d):
    limits = [np.array([d.int(0, 9)]), d.between(0, 0.6, 1), d.maybe(d.floats(1))]
    inputs = [d.between(0, 3, 2, 20, 4), d.floats(2, 3, 20), *limits]
    agree("NonMaxSuppression", inputs, {"center_point_box": d.flag()}, d.one(10, 11))


@layer
def batch_normalization(d):
    opset = d.one(9, 14, 15)
    training = {"training_mode": 1, "momentum": 0.7} if opset > 9 and d.flag() else {}
    inputs = [d.floats(4, 3, *d.ints(1, 4, d.int(0, 3))), *d.floats(3, 3), d.between(0.1, 2, 3)]
    agree("BatchNormalization", inputs, {"epsilon": 0.01} | training, opset, 3 if training else 1)


@layer
def other_normalizations(d):
    x, axis, epsilon = d.floats(2, 6, 3, 4), d.int(-4, 3), {"epsilon": 0.01}
    scale = d.floats(*x.shape[axis:])
    agree("LayerNormalization", [x, scale, d.maybe(d.floats(*scale.shape))], {"axis": axis} | epsilon, 17, d.int(1, 3))
    agree(d.one("RMSNormalization", "SimplifiedLayerNormalization"), [x, scale], {"axis": axis} | epsilon, 23)
    agree("InstanceNormalization", [x, *d.floats(2, 6)], epsilon, d.one(9, 22))
    agree("LpNormalization", [x * (x > 0)], {"axis": axis, "p": d.int(1, 2)})
    agree("MeanVarianceNormalization", [x], d.one({}, {"axes": [1, 3]}), d.one(9, 13))
    agree("LRN", [x], {"size": d.one(1, 3, 5), "alpha": 0.3, "beta": 0.6, "bias": 1.5}, d.one(9, 13))


@layer
def group_normalization(d):
    groups, opset = d.int(1, 3), d.one(18, 21)
    x, (scale, bias) = d.floats(2, 6, 5), d.floats(2, groups if opset == 18 else 6)
    per_channel = [np.repeat(each, 6 // len(each)) for each in (scale, bias)]

    def as_opset_21(model, feeds):  # ONNX Runtime refuses the first version, as deprecated.
        return on_onnxruntime(*model_of("GroupNormalization", [x, *per_channel], {"num_groups": groups}, 21, 1))

    agree("GroupNormalization", [x, scale, bias], {"num_groups": groups}, opset, oracle=as_opset_21)


@layer
def softmax(d):
    op, attrs = d.one("Softmax", "LogSoftmax", "Hardmax"), d.one({}, {"axis": d.int(-3, 2)})
    agree(op, [d.floats(2, 3, 4) * 9], attrs, d.one(11, 13))


@layer
def losses(d):
    extents = d.ints(1, 3, d.int(0, 2))
    target = d.rng.integers(0, 4, (5, *extents))
    attrs = {"reduction": d.one("none", "sum", "mean")} | d.one({}, {"ignore_index": 2})
    op, outputs = d.one(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2))
    agree(op, [d.floats(5, 4, *extents), target, d.maybe(d.between(0.1, 2, 4))], attrs, 13, outputs, on_reference)


@layer
def recurrent(d):
    op, gates, functions = d.one(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.one("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    attrs = {"direction": direction, "hidden_size": 4}
    if d.flag():
        attrs["activations"] = [d.one("Tanh", "HardSigmoid", "Softsign", "ScaledTanh") for _ in range(ways * functions)]
        if op == "RNN":  # There ONNX Runtime gives each direction one alpha, whether its function takes it or not.
            attrs["activations"] = ["HardSigmoid"] * ways
        for name in ("activation_alpha", "activation_beta"):
            attrs[name] = d.between(0.2, 0.9, ways * functions).tolist()
    attrs |= {"GRU": {"linear_before_reset": d.flag()}, "LSTM": {"input_forget": d.flag()}}.get(op, {})
    attrs |= {"clip": 0.8} if op != "LSTM" and d.flag() else {}
    optional = [d.floats(ways, gates * 8), np.int32(d.ints(1, 5, 3)), d.floats(ways, 3, 4)]
    optional += [d.floats(ways, 3, 4), d.floats(ways, 12)] * (op == "LSTM")
    inputs = [
        d.floats(5, 3, 2),
        d.floats(ways, gates * 4, 2),
        d.floats(ways, gates * 4, 4) / 2,
        *map(d.maybe, optional),
    ]
    agree(op, inputs, attrs, d.one(9, 14), 2 + (op == "LSTM"))


@layer
def attention(d):
    shared, past, flat = d.int(1, 2), d.flag() * 3, d.flag()
    q, k, v = d.floats(2, 4, 3, 8), d.floats(2, shared, 5, 8), d.floats(2, shared, 5, 6)
    attrs = {"is_causal": d.flag(), "softcap": d.one(0.0, 2.0)} | d.one({}, {"scale": 0.3})
    if flat:
        q, k, v = (each.swapaxes(1, 2).reshape(2, each.shape[2], -1) for each in (q, k, v))
        attrs |= {"q_num_heads": 4, "kv_num_heads": shared}
    mask = d.floats(*d.one((), (2, 1), (1, 4)), 3, 5 + past)
    caches = [d.floats(2, shared, past, 8), d.floats(2, shared, past, 6)] if past else []
    inputs = [q, k, v, d.one(None, mask, mask > -1), *caches]
    agree("Attention", inputs, attrs, 23, 3 if past else 1, on_reference)


@layer
def rotary_embedding(d):
    rotated, positions = d.one(0, 4), d.rng.integers(0, 9, (2, 3))
    x, caches = d.floats(*d.one((2, 2, 3, 8), (2, 3, 16))), d.floats(2, 9, (rotated or 8) // 2)
    attrs = {"interleaved": d.flag(), "rotary_embedding_dim": rotated, "num_heads": 2}
    agree("RotaryEmbedding", [x, *caches, positions], attrs, 23)
    agree(f"{MICROSOFT}.RotaryEmbedding", [x, d.one(positions, np.array([2])), *caches], attrs)


@layer
def quantize(d):
    opset, x = d.one(10, 13, 19, 21), np.round(d.floats(3, 4, 5) * 200) / 4  # With ties, and beyond the range.
    dtype = d.one(np.uint8, np.int8, *(np.int16, np.uint16) * (opset == 21))
    axis = d.int(-3, 2)
    blocked = list(x.shape)
    blocked[axis] = math.ceil(x.shape[axis] / 2)
    forms = [((), {}), ((x.shape[axis],), {"axis": axis}), (blocked, {"axis": axis, "block_size": 2})]
    shape, attrs = d.one(*forms[: {10: 1, 21: 3}.get(opset, 2)])
    parameters = [np.asarray(2.0 ** d.rng.integers(-2, 2, shape), np.float32), d.bytes(dtype, *shape)]
    agree("QuantizeLinear", [x, *parameters], attrs, opset)
    agree("DequantizeLinear", [d.bytes(dtype, *x.shape), *parameters], attrs, opset)
    agree("DynamicQuantizeLinear", [d.floats(9, 9) + d.int(-4, 4)], {}, 11, 3, steps=1)


def quantized(d, *shape, scales=()):
    """Unsigned, since ONNX Runtime's products of mixed signs saturate on some processors."""
    return [d.bytes(np.uint8, *shape), d.between(0.01, 0.03, *scales), np.full(scales, d.int(100, 150), np.uint8)]


@layer
def quantized_products(d):
    a, b = quantized(d, *d.one((), (2,)), 5, 7), quantized(d, 7, 6, scales=d.one((), (6,)))
    result = [np.float32(0.1), np.uint8(120)]
    agree("MatMulInteger", [a[0], b[0], d.maybe(a[2]), d.maybe(b[2])], {}, 10)
    agree("QLinearMatMul", [*a, *b, *result], {}, d.one(10, 21), steps=1)
    bias = d.maybe(d.floats(6))
    agree(f"{MICROSOFT}.MatMulIntegerToFloat", [a[0], b[0], a[1], b[1], a[2], b[2], bias], {})
    agree(f"{MICROSOFT}.DynamicQuantizeMatMul", [d.floats(5, 7), *b, bias], {})
    inputs = [*quantized(d, 7, 5), *b, np.int32(d.ints(-999, 999, 6)), *result * d.flag()]
    agree(f"{MICROSOFT}.QGemm", inputs, {"transA": 1, "alpha": 0.5}, steps=1)
    agree(f"{MICROSOFT}.{d.one('QLinearAdd', 'QLinearMul')}", [*a, *quantized(d, 7), *result], {}, steps=1)
    inputs = [*quantized(d, 2, 3, 4, 5), np.float32(0.01), np.uint8(120)]
    agree(f"{MICROSOFT}.QLinearGlobalAveragePool", inputs, {"channels_last": d.flag()}, steps=1)


@layer
def quantized_convolutions(d):
    attrs = windowed(d, 2) | {"group": 2}
    x, w = quantized(d, 1, 4, 7, 8), quantized(d, 6, 2, *attrs["kernel_shape"], scales=d.one((), (6,)))
    agree("ConvInteger", [x[0], w[0], x[2], d.maybe(np.uint8(9))], attrs, 10)
    bias = d.maybe(np.int32(d.ints(-999, 999, 6)))
    agree("QLinearConv", [*x, *w, np.float32(0.2), np.uint8(120), bias], attrs, 10, steps=1)


@layer
def quantized_elementwise(d):
    dtype = d.one(np.uint8, np.int8)
    x, y = ([d.bytes(dtype, 3, 4, 5), d.between(0.01, 0.05), d.bytes(dtype)] for _ in range(2))
    result = [d.between(0.01, 0.05), d.bytes(dtype)]
    lowest = dtype(np.iinfo(dtype).min)
    agree(f"{MICROSOFT}.QLinearSigmoid", [*x, d.between(0.004, 0.01), lowest], {}, steps=1)
    agree(f"{MICROSOFT}.QLinearLeakyRelu", [*x, *result], d.one({}, {"alpha": 0.3}), steps=1)
    agree(f"{MICROSOFT}.QLinearConcat", [*result, *x, *y, *x], {"axis": d.int(-3, 2)}, steps=1)
    agree(f"{MICROSOFT}.QLinearWhere", [d.floats(4, 1) > 0, *x, *y, *result], {}, steps=1)
    attrs = {"opset": d.one(11, 13), "axis": d.int(-2, 2)}
    agree(f"{MICROSOFT}.QLinearSoftmax", [*x, np.float32(d.one(1 / 256, 1 / 255, 0.007)), lowest], attrs, steps=1)


@layer
def quantized_windows(d):
    rank, dtype, channels_last = d.int(1, 3), d.one(np.uint8, np.int8), d.flag()
    sizes, size = d.ints(5, 7, rank), d.ints(2, 3, rank)
    window = {"kernel_shape": size, "strides": d.ints(1, 2, rank), "pads": d.ints(0, 1, 2 * rank)}
    x = [d.bytes(dtype, 2, *([*sizes, 4] if channels_last else [4, *sizes])), np.float32(0.0213), d.bytes(dtype)]
    attrs = window | {"channels_last": channels_last}
    pooling = attrs | d.one({"count_include_pad": 1}, {"ceil_mode": d.flag()})
    agree(f"{MICROSOFT}.QLinearAveragePool", [*x, d.between(0.01, 0.03), d.bytes(dtype)], pooling, steps=1)
    group = d.one(1, 2, 4)
    w = [d.bytes(np.int8, 4, 4 // group, *size) // 2, d.between(0.01, 0.02, *d.one((), (4,))), np.int8(0)]
    inputs = [*x, *w, np.float32(0.1), d.bytes(dtype), d.maybe(np.int32(d.ints(-999, 999, 4)))]
    agree(f"{MICROSOFT}.QLinearConv", inputs, attrs | {"group": group}, steps=1)
    agree(f"{MICROSOFT}.NhwcMaxPool", [d.bytes(dtype, 2, *sizes, 3)], window | {"ceil_mode": d.flag()})


@layer
def quantized_transformer_layers(d):
    past = d.maybe(d.floats(2, 2, 2, 2, 4))
    mask = d.maybe(np.int32(d.ints(1, 3, 2)))
    x, weight, columns = d.bytes(np.uint8, 2, 3, 8), d.bytes(np.int8, 8, 24) // 2, d.one((), (24,))
    scales = [np.float32(0.01), d.between(0.005, 0.01, *columns)]
    inputs = [x, weight, d.floats(24), *scales, mask, d.bytes(np.uint8), np.zeros(columns, np.int8), past]
    attrs = {"num_heads": 2, "unidirectional": d.flag()}
    agree(f"{MICROSOFT}.QAttention", inputs, attrs, outputs=1 if past is None else 2)
    ids, segments, mask = (d.rng.integers(0, top, (2, 3), np.int32) for top in (5, 2, 2))
    tables = [d.bytes(np.uint8, *shape) for shape in ((5, 8), (4, 8), (2, 8), (8,), (8,))]
    inputs = [ids, segments, *tables, d.maybe(-np.sort(-mask)), *d.between(0.01, 0.02, 5), *d.bytes(np.uint8, 5)]
    agree(f"{MICROSOFT}.QEmbedLayerNormalization", inputs, {"epsilon": 1e-3}, outputs=2)


@layer
def quantized_lstm(d):
    direction = d.one("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    shape = d.one((count,), (count, 12))
    weights = [d.bytes(np.int8, count, depth, 12) // 2 for depth in (5, 3)]
    parameters = [d.between(0.005, 0.01, *shape), np.zeros(shape, np.int8)]
    lengths, states = d.maybe(np.int32([4, 4])), [d.maybe(each) for each in d.floats(2, count, 2, 3)]
    inputs = [d.floats(4, 2, 5), *weights, d.maybe(d.floats(count, 24)), lengths, *states, d.maybe(d.floats(count, 9))]
    attrs = {"direction": direction, "hidden_size": 3}
    agree(f"{MICROSOFT}.DynamicQuantizeLSTM", [*inputs, *parameters, *parameters], attrs, outputs=3)


@layer
def packed_weights(d):
    depth, columns = d.one(16, 23, 40), d.int(3, 6)
    a = d.floats(2, 3, depth)
    inputs = [a, d.bytes(np.uint8, math.ceil(depth * columns / 2)), d.floats(math.ceil(depth * columns / 16))]
    attrs = {"K": depth, "N": columns, "block_size": 16, "quant_type": d.flag()}
    agree(f"{MICROSOFT}.MatMulBnb4", inputs, attrs)
    bits, blocks = d.one(2, 4, 8), d.int(1, 4)
    indices = d.rng.integers(-5, 5, d.one((3,), (2, 2)))
    zero_points = d.maybe(d.bytes(np.uint8, 5, math.ceil(blocks * bits / 8)))
    inputs = [d.bytes(np.uint8, 5, blocks * 2 * bits), indices, d.floats(5, blocks), zero_points]
    agree(f"{MICROSOFT}.GatherBlockQuantized", inputs, {"bits": bits, "block_size": 16})


@layer
def gather_from_four_bits(d):
    dtype, gather_axis, quantize_axis = d.one(ml_dtypes.int4, ml_dtypes.uint4), d.int(-1, 1), d.int(-1, 1)
    shape = [20, 34, 18]
    blocks = [math.ceil(size / 16) if axis == quantize_axis % 3 else size for axis, size in enumerate(shape)]
    data, zero_points = (d.rng.integers(0, 16, each).astype(dtype) for each in (shape, blocks))
    inputs = [data, d.rng.integers(-18, 18, (2, 3)), d.floats(*blocks), d.maybe(zero_points)]
    attrs = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agree(f"{MICROSOFT}.GatherBlockQuantized", inputs, attrs, oracle=on_onnxruntime_as_weights)


@layer
def fourier(d):
    parts, inverse, axis, opset = d.int(1, 2), d.flag(), d.one(1, 2, -2), d.one(17, 20)
    attrs = {"inverse": inverse, "onesided": d.flag() if parts == 1 + inverse else 0}
    inputs = [d.floats(2, 6, 5, parts), d.maybe(np.array(d.int(3, 9)))]
    inputs, attrs = ([*inputs, np.array(axis)], attrs) if opset == 20 else (inputs, attrs | {"axis": axis})
    # ONNX Runtime folds in the bins that a shorter real signal has no room for; the spec drops them.
    agree("DFT", inputs, attrs, opset, oracle=on_reference if inverse and attrs["onesided"] else on_onnxruntime)
    inputs = [d.floats(2, 30, 1), np.array(d.int(1, 9)), *d.one([d.floats(8)], [None, np.array(7)])]
    agree("STFT", inputs, {"onesided": d.flag()}, 17)
    agree(d.one("HannWindow", "HammingWindow", "BlackmanWindow"), [np.array(d.int(2, 9))], {"periodic": d.flag()}, 17)
    inputs = [np.array(d.int(2, 12)), np.array(d.int(16, 99)), np.array(8000), np.float32(20), np.float32(3800)]
    agree("MelWeightMatrix", inputs, {}, 17)


@layer
def blocks(d):
    size = d.int(1, 3)
    agree("DepthToSpace", [d.floats(2, 2 * size**2, 2, 3)], {"blocksize": size, "mode": d.one("DCR", "CRD")}, 13)
    agree("SpaceToDepth", [d.floats(2, 3, 2 * size, 3 * size)], {"blocksize": size}, d.one(9, 13))
    agree("CenterCropPad", [d.floats(4, 5, 6), np.array(d.ints(1, 9, 2))], {"axes": [-1, 0]}, 18)
    strides, gaps, pads = d.ints(1, 2, 2), d.ints(1, 2, 2), d.ints(0, 2, 4)
    counts = [(6 + pads[i] + pads[i + 2] - (i + 1) * gaps[i] - 1) // strides[i] + 1 for i in range(2)]
    inputs = [d.floats(2, 12, math.prod(counts)), np.array([6, 6]), np.array([2, 3])]
    agree("Col2Im", inputs, {"strides": strides, "dilations": gaps, "pads": pads}, 18)


@layer
def fused(d):
    x, (bias, gamma, beta) = d.floats(2, 3, 8), d.floats(3, 8)
    gelus = [("Gelu", [x], {}), ("BiasGelu", [x, bias], {}), ("FastGelu", [x, d.maybe(bias)], {})]
    op, inputs, attrs = d.one(*gelus, ("QuickGelu", [x], {"alpha": 1.3}))
    agree(f"{MICROSOFT}.{op}", inputs, attrs)
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    agree(f"{MICROSOFT}.FusedMatMul", list(d.floats(2, 3, 3, 3, 3)), flags | {"alpha": 0.7})
    name, parameters = d.one(("Relu", []), ("LeakyRelu", [0.2]), ("Clip", [0.0, 1.0]), ("HardSigmoid", [0.3, 0.4]))
    attrs = {"activation": name} | ({"activation_params": parameters} if parameters else {})
    inputs = [d.floats(1, 2, 5, 5), d.floats(8, 2, 3, 3), bias, d.maybe(d.floats(1, 8, 3, 3))]
    agree(f"{MICROSOFT}.FusedConv", inputs, attrs)
    attrs = {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1, "beta": 0.5}
    agree(f"{MICROSOFT}.FusedGemm", [d.floats(3, 4), d.floats(8, 4), d.maybe(bias)], attrs)
    op, affine = d.one(("SkipLayerNormalization", [gamma, beta]), ("SkipSimplifiedLayerNormalization", [gamma]))
    inputs = [x, d.floats(*x.shape), *affine, d.maybe(bias)]
    agree(f"{MICROSOFT}.{op}", inputs, {"epsilon": 1e-3}, outputs=["y", "", "", "sum"])
    ids, segments, mask = (d.rng.integers(0, top, (2, 3), np.int32) for top in (5, 2, 2))
    inputs = [ids, segments, d.floats(5, 8), d.floats(4, 8), d.floats(2, 8), gamma, beta, -np.sort(-mask)]
    agree(f"{MICROSOFT}.EmbedLayerNormalization", inputs, {}, outputs=3)


@layer
def matmul_n_bits(d):
    bits, depth = d.one(2, 4, 8), d.one(32, 40, 48)
    count = math.ceil(depth / 16)
    zero_points = d.maybe(d.bytes(np.uint8, 5, math.ceil(count * bits / 8)))
    inputs = [d.floats(2, 3, depth), d.bytes(np.uint8, 5, count, 2 * bits), d.floats(5, count) / 2**bits, zero_points]
    attrs = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    agree(f"{MICROSOFT}.MatMulNBits", [*inputs, None, d.maybe(d.floats(5))], attrs)


@layer
def fused_attention(d):
    past = d.flag() * 2
    attrs = {"num_heads": 2, "unidirectional": d.flag()} | d.one({}, {"scale": 0.3})
    ends = np.int32(d.ints(1, 3 + past, 2))
    mask = d.one(None, ends, (np.arange(3 + past) < ends[:, None]).astype(np.int32))
    bias, caches = d.maybe(d.floats(2, 2, 3, 3 + past)), d.floats(2, 2, 2, past, 4)
    inputs = [*d.floats(3, 2, 3, 8), d.maybe(d.floats(24)), mask, bias, *(caches if past else ())]
    agree(f"{MICROSOFT}.MultiHeadAttention", inputs, attrs, outputs=3 if past else 1)
    inputs = [d.floats(2, 3, 6), d.floats(6, 24) / 2, d.floats(24), mask, *([caches] if past else [None, bias])]
    agree(f"{MICROSOFT}.Attention", inputs, attrs, outputs=2 if past else 1)


@layer
def group_query_attention(d):
    batch, length, past = d.one((2, 4, 0), (2, 1, 5), (1, 3, 2))
    attrs = {"num_heads": 4, "kv_num_heads": 2, "softcap": d.one(0.0, 2.0), "local_window_size": d.one(-1, 2)}
    attrs |= {"do_rotary": d.flag(), "rotary_interleaved": d.flag()}
    packed = d.floats(batch, length, 128)
    new = d.one([packed, None, None], np.split(packed, (64, 96), 2))
    sizes = [np.full(batch, past + length - 1, np.int32), np.int32(past + length)]
    inputs = [*new, *d.floats(2, batch, 2, past, 16), *sizes, *(d.floats(2, 9, 8) if attrs["do_rotary"] else ())]
    agree(f"{MICROSOFT}.GroupQueryAttention", inputs, attrs, outputs=3)


@pytest.mark.parametrize("name", LAYERS)
def test_agrees_with_the_oracle(name):
    for index in range(DRAWS):
        LAYERS[name](Draw((zlib.crc32(name.encode()), index)))


def run(op, inputs, attrs, opset=21, outputs=1):
    return irrun.run(*model_of(op, inputs, attrs, opset, outputs)).outputs


def test_batch_first_layout_is_the_transpose():
    d = Draw(0)
    x, w, r, h, c = d.floats(5, 3, 2), d.floats(2, 16, 2), d.floats(2, 16, 4), *d.floats(2, 2, 3, 4)
    attrs = {"direction": "bidirectional", "hidden_size": 4}
    y, *last = on_onnxruntime(*model_of("LSTM", [x, w, r, None, None, h, c], attrs, 14, 3))
    x, h, c, *last = (each.swapaxes(0, 1) for each in (x, h, c, *last))
    results = run("LSTM", [x, w, r, None, None, h, c], attrs | {"layout": 1}, 14, 3)
    for ours, theirs in zip(results, (y.transpose(2, 0, 1, 3), *last), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_lstm_clips_the_input_of_every_activation():
    """The spec's words; ONNX Runtime leaves the cell's state unclipped."""
    ones = np.ones((1, 4, 1), np.float32)
    inputs = [ones[:, :1] * 9, ones, ones, None, None, None, ones[:, :1] * 9]
    y, *_ = run("LSTM", inputs, {"clip": 0.5, "hidden_size": 1}, 14)
    assert y.item() == pytest.approx(math.tanh(0.5) / (1 + math.exp(-0.5)))


def test_dropout_without_a_seed_repeats_and_scales():
    inputs = [np.ones(4000, np.float32), np.float32(0.25), np.array(True)]
    (y, mask), (again, _) = (run("Dropout", inputs, {}, 13, 2) for _ in range(2))
    assert abs(mask.mean() - 0.75) < 0.03 and np.array_equal(y, again)
    np.testing.assert_allclose(y, mask / 0.75, rtol=1e-6)


def test_half_precision_statistics_do_not_overflow():
    x = np.float16([[300, -300] * 64])
    y, average, inverse = run("LayerNormalization", [x, np.ones(128, np.float16)], {}, 17, 3)
    assert (y.dtype, average.dtype) == (np.float16, np.float32)
    assert np.array_equal(y, x / 300) and inverse.item() == pytest.approx(1 / 300)


IMAGE = np.ones((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("Conv", [IMAGE, np.ones((1, 3, 1, 1), np.float32)], {}, "has 2 channels"),
        ("Conv", [IMAGE, IMAGE], {"strides": [0, 1]}, "must be positive"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [10**7] * 4}, "memory"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1e6, 1e6])], {}, "memory"),
        ("Resize", [IMAGE, None, np.float32([2, 2])], {}, "must hold 4 numbers"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 2, 2])], {"mode": "area"}, "unknown mode"),
        ("MaxUnpool", [IMAGE, np.full(IMAGE.shape, -1)], {"kernel_shape": [2, 2]}, "outside"),
    ],
)
def test_bad_layers_are_refused(op, inputs, attrs, cause):
    with pytest.raises(irrun.IrrunError, match=cause):
        run(op, inputs, attrs)
