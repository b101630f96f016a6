"""Programs of one StableHLO op with random attributes, shapes, dtypes and values, for each op that has a rewrite."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from irrun._formats.mlir.types import spell
from irrun._graph.types import dtype_named, finfo, iinfo, is_float, type_of

FLOATS = ["float32", "float32", "float64", "float16", "bfloat16"]
SIGNED, UNSIGNED = ["int8", "int16", "int32", "int64"], ["uint8", "uint16", "uint32", "uint64"]
INTEGERS, COMPLEX = SIGNED + UNSIGNED, ["complex64", "complex128"]
KINDS = {"b": ["bool"], "i": SIGNED, "u": UNSIGNED, "f": FLOATS, "c": COMPLEX}
CASES = {}


@dataclass
class Case:
    """`ulps` bounds the error of each element; if it `is_summed`, in units of the largest one. 0 is to the bit."""

    text: str
    args: list
    ulps: float = 0
    is_summed: bool = False


class Draw:
    """If it `is_wild`, values include NaN, infinities, signed zeros and the ends of each range."""

    def __init__(self, seed, is_wild):
        self.random, self.is_wild = np.random.default_rng(seed), is_wild

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def order(self, count):
        return self.random.permutation(count).tolist()

    def axes(self, rank, least=0):
        return sorted(self.order(rank)[: self.number(least, rank)])

    def dtype(self, kinds):
        return self.pick(*KINDS[self.pick(*kinds)])

    def shape(self, least=0, most=3, may_be_empty=True):
        shape = self.numbers(self.number(least, most), 1, 5)
        if shape and may_be_empty and self.number(0, 11) == 0:
            shape[self.number(0, len(shape) - 1)] = 0
        return shape

    def values(self, shape, name, is_wild=True):
        dtype, is_wild = dtype_named(name), is_wild and self.is_wild
        if name == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if name in COMPLEX:
            array = np.empty(shape, dtype)
            array.real, array.imag = (self.values(shape, array.real.dtype.name, is_wild) for _ in range(2))
            return array
        if is_float(dtype):
            plain = self.random.standard_normal(shape) * self.pick(0.3, 3)
            top, small = float(finfo(dtype).max), float(finfo(dtype).tiny)
            odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, -3, 0.5, -2.5, 1.5, 1e-3, -1e-4, 9, -30, 300]
            odd += [top, -top / 3, 16 * small] * (is_wild == "extreme" or self.is_wild == "extreme")
        else:
            low, high = int(iinfo(dtype).min), int(iinfo(dtype).max)
            plain = self.random.integers(max(low, -9), 10, shape).astype(dtype)
            odd = np.array([low, high, high // 3, high // 7 * 6, max(low, -1), 0, 1, 8, 31, 32, 64], dtype)
        is_odd = self.random.random(shape) < (0.4 if is_wild else 0)
        return np.asarray(np.where(is_odd, self.random.choice(odd, shape), plain)).astype(dtype)


def case(*names):
    def declare(function):
        CASES.update({name: partial(function, name) for name in names})
        return function

    return declare


def typed(shape, dtype):
    return spell(type_of(np.empty(shape, dtype_named(dtype))))


def array(values):
    return f"array<i64: {', '.join(map(str, values))}>" if len(values) else "array<i64>"


def one_op(op, args, results, attributes="", regions=()):
    names, takes = [f"%arg{index}" for index in range(len(args))], [spell(type_of(each)) for each in args]
    gives, bodies = ", ".join(results), f" ({', '.join(regions)})" * bool(regions)
    return (
        (
            f"func.func @main({', '.join(map('{}: {}'.format, names, takes))}) -> ({gives}) {{\n"
            f'  %r:{len(results)} = "{op}"({", ".join(names)}){bodies} {{{attributes}}}'
            f" : ({', '.join(takes)}) -> ({gives})\n"
            f"  return {', '.join(f'%r#{index}' for index in range(len(results)))} : {gives}\n}}\n"
        )
        .replace(*("%r:1", "%r"))
        .replace(*(("%r#0", "%r") if len(results) == 1 else ("", "")))
    )


def traced(function, *args):
    import jax

    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*args).as_text()


def combiner(name, dtype):
    scalar = typed((), dtype)
    if name == "last":
        return f"{{\n^bb0(%a: {scalar}, %b: {scalar}):\n  stablehlo.return %b : {scalar}\n}}"
    lines = f"%c = stablehlo.{name} %a, %b : {scalar}\n  stablehlo.return %c : {scalar}"
    return f"{{\n^bb0(%a: {scalar}, %b: {scalar}):\n  {lines}\n}}"


# The kinds of operands, their number, and the units in the last place that a rewrite may be off by.
ELEMENTWISE = {
    **dict.fromkeys(["add", "multiply", "maximum", "minimum"], ("biufc", 2, 0)),
    **dict.fromkeys(["and", "or", "xor"], ("bbi", 2, 0)),
    **dict.fromkeys(["shift_left", "shift_right_logical", "shift_right_arithmetic"], ("iu", 2, 0)),
    **dict.fromkeys(["popcnt", "count_leading_zeros"], ("iu", 1, 0)),
    **dict.fromkeys(["floor", "ceil", "round_nearest_afz", "round_nearest_even", "is_finite"], ("f", 1, 0)),
    **dict.fromkeys(["is_inf", "is_pos_inf", "is_neg_inf"], ("f", 1, 0)),
    **dict.fromkeys(["exponential_minus_one", "log_plus_one", "logistic", "tanh", "tan", "rsqrt"], ("fc", 1, 5)),
    **dict.fromkeys(["exponential", "log", "sqrt", "sine", "cosine"], ("c", 1, 5)),
    **dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan", "cbrt"], ("f", 1, 5)),
    "erf": ("f", 1, 5),
    "erfc": ("f", 1, 10),
    "atan2": ("f", 2, 5),
    "next_after": ("f", 2, 0),
    "subtract": ("ifc", 2, 0),
    "divide": ("iufc", 2, 0),
    "remainder": ("iuf", 2, 0),
    "not": ("bi", 1, 0),
    "abs": ("ifc", 1, 0),
    "sign": ("ifc", 1, 0),
    "negate": ("ifc", 1, 0),
    "square": ("fc", 1, 0),
    "conj": ("c", 1, 0),
}
_CHLO = "is_inf is_pos_inf is_neg_inf sinh cosh asinh acosh atanh asin acos atan erf erfc next_after square conj"


@case(*ELEMENTWISE)
def elementwise(name, draw):
    kinds, arity, ulps = ELEMENTWISE[name]
    dtype, shape = draw.dtype(kinds), [*draw.shape(0, 1), *[40] * draw.number(0, 2)][:2]
    draw.is_wild = draw.is_wild and "extreme"
    args = [draw.values(shape, dtype) for _ in range(arity)]
    with np.errstate(all="ignore"):
        if name == "erfc" and dtype == "float64":  # SciPy's, the oracle, magnifies the rounding of the square.
            args = [np.where(abs(args[0]) < 30, args[0].astype("float32"), args[0])]
        if name == "logistic" and dtype in COMPLEX:  # Near its poles no two formulas agree.
            args = [np.where(abs(1 + np.exp(-args[0])) < 0.5, args[0].real, args[0])]
    result = "bool" if name.startswith("is_") else args[0].real.dtype.name if name == "abs" else dtype
    op = f"{'chlo' if name in _CHLO.split() else 'stablehlo'}.{name}"
    is_rounded = dtype in COMPLEX and name not in ("add", "subtract", "negate", "conj", "maximum", "minimum")
    return Case(one_op(op, args, [typed(shape, result)]), args, 5 if is_rounded else ulps)


@case("power")
def power(name, draw):
    dtype, shape = draw.dtype("iufc"), [30]
    args = [draw.values(shape, dtype) for _ in range(2)]
    text = one_op("stablehlo.power", args, [typed(shape, dtype)])
    if dtype not in COMPLEX and draw.pick(True, False):
        exponent = draw.pick("-1.0", "0.0", "2.0", "5.0") if dtype in FLOATS else draw.pick("0", "1", "3")
        line = f"  %e = stablehlo.constant dense<{exponent}> : {typed(shape, dtype)}\n  %r"
        text = text.replace("%arg1)", "%e)").replace("  %r", line, 1)
    return Case(text, args, 5)


@case("compare")
def compare(name, draw):
    dtype = draw.dtype("biuffc")
    args = [draw.values([60], dtype) for _ in range(2)]
    direction = draw.pick("EQ", "NE", *["LT", "LE", "GT", "GE"] * (dtype not in COMPLEX))
    attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
    if dtype in FLOATS and draw.pick(True, False):
        attributes += ", compare_type = #stablehlo<comparison_type TOTALORDER>"
    return Case(one_op("stablehlo.compare", args, [typed([60], "bool")], attributes), args)


@case("select", "clamp")
def select_or_clamp(name, draw):
    dtype, shape = draw.dtype("biufc" if name == "select" else "iuf"), draw.shape()
    first = draw.values(draw.pick(shape, []), "bool" if name == "select" else dtype)
    args = [first, draw.values(shape, dtype), draw.values(shape if name == "select" else first.shape, dtype)]
    return Case(one_op(f"stablehlo.{name}", args, [typed(shape, dtype)]), args)


@case("convert")
def convert(name, draw):
    draw.is_wild = draw.is_wild and "extreme"
    args = [draw.values([40], draw.dtype("biffc"))]
    return Case(one_op("stablehlo.convert", args, [typed([40], draw.dtype("biufc"))]), args, 1)


@case("bitcast_convert")
def bitcast_convert(name, draw):
    before, after = draw.dtype("iuf"), draw.dtype("iu")
    ratio, shape = dtype_named(before).itemsize / dtype_named(after).itemsize, draw.shape(may_be_empty=False)
    args = [draw.values(shape + [int(1 / ratio)] * (ratio < 1), before)]
    return Case(one_op("stablehlo.bitcast_convert", args, [typed(shape + [int(ratio)] * (ratio > 1), after)]), args)


@case("reduce_precision")
def reduce_precision(name, draw):
    draw.is_wild = draw.is_wild and "extreme"
    args = [draw.values([80], dtype := draw.dtype("f"))]
    attributes = f"exponent_bits = {draw.number(1, 11)} : i32, mantissa_bits = {draw.number(0, 12)} : i32"
    return Case(one_op("stablehlo.reduce_precision", args, [typed([80], dtype)], attributes), args)


_ON_INTEGERS = "and or xor shift_left shift_right_arithmetic shift_right_logical"
_ON_FLOATS = "add subtract multiply divide remainder power atan2 maximum minimum complex compare select"


@case(*(f"broadcast_{name}" for name in f"{_ON_INTEGERS} {_ON_FLOATS}".split()))
def broadcasting(name, draw):
    kind, shape = name.removeprefix("broadcast_"), draw.shape(2, 3)
    dtype, axes = "int32" if kind in _ON_INTEGERS.split() else "float32", draw.axes(len(shape), 1)
    is_placed = kind != "select" and len(axes) < len(shape) and draw.pick(True, False)
    smaller = [draw.pick(1, shape[axis]) for axis in (axes if is_placed else range(len(shape))[-len(axes) :])]
    args = [draw.values(each, dtype) for each in draw.pick((shape, smaller), (smaller, shape))]
    args[:0] = [draw.values(shape[-1:], "bool")] * (kind == "select")
    attributes = [f"broadcast_dimensions = {array(axes)}"] * is_placed
    attributes += ["comparison_direction = #chlo<comparison_direction LE>"] * (kind == "compare")
    result = typed(shape, {"compare": "bool", "complex": "complex64"}.get(kind, dtype))
    return Case(one_op(f"chlo.{name}", args, [result], ", ".join(attributes)), args)


@case(*(f"custom_call.mhlo.{name}" for name in ("tan", "sinh", "cosh", "asinh", "acosh", "atanh")))
@case(*(f"custom_call.mhlo.{name}" for name in ("asin", "acos", "atan", "erf")))
def encoded(name, draw):
    args = [draw.values([40], dtype := draw.dtype("f"))]
    target = f'call_target_name = "{name.removeprefix("custom_call.")}"'
    return Case(one_op("stablehlo.custom_call", args, [typed([40], dtype)], target), args, 5)


@case("transpose", "reverse", "reshape", "slice", "broadcast_in_dim", "broadcast", "iota")
def rearranging(name, draw):
    dtype, shape = draw.dtype("iufc" if name == "iota" else "biufcc"), draw.shape(name in ("iota", "reverse"), 4)
    args, rank = [draw.values(shape, dtype)], len(shape)
    if name in ("transpose", "reshape"):
        order = draw.order(rank)
        result, attributes = [shape[axis] for axis in order], f"permutation = {array(order)}" * (name == "transpose")
    elif name == "reverse":
        result, attributes = shape, f"dimensions = {array(draw.axes(rank))}"
    elif name == "slice":
        starts, strides = [draw.number(0, size // 2) for size in shape], draw.numbers(rank, 1, 3)
        limits = [draw.number(max(start, size - 1), size) for start, size in zip(starts, shape, strict=True)]
        result = [len(range(*each)) for each in zip(starts, limits, strides, strict=True)]
        attributes = f"start_indices = {array(starts)}, limit_indices = {array(limits)}, strides = {array(strides)}"
    elif name == "broadcast_in_dim":
        axes = draw.order(rank)[: draw.number(0, rank)]
        args = [draw.values([draw.pick(1, shape[axis], shape[axis]) for axis in axes], dtype)]
        result, attributes = shape, f"broadcast_dimensions = {array(axes)}"
    elif name == "broadcast":
        result, attributes = [2, *shape], f"broadcast_sizes = {array([2])}"
    else:
        args, result, attributes = [], shape, f"iota_dimension = {draw.number(0, rank - 1)} : i64"
    return Case(one_op(f"stablehlo.{name}", args, [typed(result, dtype)], attributes), args)


@case("concatenate")
def concatenate(name, draw):
    dtype, shape = draw.dtype("biufcc"), draw.shape(1)
    axis, sizes = draw.number(0, len(shape) - 1), draw.numbers(draw.number(1, 3), 0, 4)
    args = [draw.values([*shape[:axis], size, *shape[axis + 1 :]], dtype) for size in sizes]
    result = typed(np.concatenate(args, axis).shape, dtype)
    return Case(one_op("stablehlo.concatenate", args, [result], f"dimension = {axis} : i64"), args)


def _dilated(size, dilation):
    return max((size - 1) * dilation + 1, 0)


@case("pad")
def pad(name, draw):
    dtype, shape = draw.dtype("biufcc"), draw.shape(1)
    low, gaps = draw.numbers(len(shape), -3, 3), [draw.pick(0, 0, 1, 2) for _ in shape]
    before = [_dilated(size, gap + 1) + amount for size, gap, amount in zip(shape, gaps, low, strict=True)]
    high = [draw.number(max(-size, -2), 3) for size in before]
    args = [draw.values(shape, dtype), draw.values((), dtype)]
    attributes = f"edge_padding_low = {array(low)}, edge_padding_high = {array(high)}, interior_padding = {array(gaps)}"
    return Case(one_op("stablehlo.pad", args, [typed(np.add(before, high), dtype)], attributes), args)


@case("dynamic_slice", "dynamic_update_slice")
def dynamic_block(name, draw):
    dtype, index, shape = draw.dtype("biufcc"), draw.dtype("iu"), draw.shape(1)
    sizes = [draw.number(min(size, 1), size) for size in shape]
    x, starts = draw.values(shape, dtype), [draw.values((), index) for _ in shape]
    if name == "dynamic_slice":
        return Case(
            one_op(f"stablehlo.{name}", [x, *starts], [typed(sizes, dtype)], f"slice_sizes = {array(sizes)}"),
            [x, *starts],
        )
    args = [x, draw.values(sizes, dtype), *starts]
    return Case(one_op(f"stablehlo.{name}", args, [typed(shape, dtype)]), args)


def _windows(draw, names):
    """An operand's shape, the indices, the windows' sizes, the shape of all windows, and the dimension numbers."""
    shape = draw.shape(1, 4, may_be_empty=False)
    roles = [draw.pick("kept", "kept", "dropped", "batching") for _ in shape]
    kept, dropped, batching = (
        [a for a, role in enumerate(roles) if role == r] for r in ("kept", "dropped", "batching")
    )
    indexed = [axis for axis in draw.order(len(shape)) if axis not in batching and draw.pick(True, True, False)]
    batch = [shape[axis] for axis in batching] + draw.numbers(draw.number(0, 2), 1, 4)
    order = draw.order(len(batch))
    batch, vector_axis = [batch[axis] for axis in order], draw.number(0, len(batch))
    paired = [order.index(axis) for axis in range(len(batching))]
    if len(indexed) == 1 and draw.pick(True, False):
        vector_axis, given = len(batch), batch
    else:
        given = [*batch[:vector_axis], len(indexed), *batch[vector_axis:]]
    dtype = draw.dtype("iiu")
    is_near = draw.random.random(given) < 0.8
    indices = np.where(is_near, draw.random.integers(0, 3, given).astype(dtype), draw.values(given, dtype))
    sizes = [draw.number(1, size) if axis in kept else 1 for axis, size in enumerate(shape)]
    places, whole = sorted(draw.order(len(batch) + len(kept))[: len(kept)]), list(batch)
    for place, axis in zip(places, kept, strict=True):
        whole.insert(place, sizes[axis])
    fields = places, dropped, batching, [axis + (axis >= vector_axis) for axis in paired], indexed
    numbers = "".join(f"{name} = {field}, " for name, field in zip(names.split(), fields, strict=True) if field)
    return shape, np.asarray(indices), sizes, whole, f"{numbers}index_vector_dim = {vector_axis}"


@case("gather")
def gather(name, draw):
    names = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map"
    (shape, indices, sizes, whole, numbers), dtype = _windows(draw, names), draw.dtype("biufcc")
    args = [draw.values(shape, dtype), indices]
    attributes = f"dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {array(sizes)}"
    return Case(one_op("stablehlo.gather", args, [typed(whole, dtype)], attributes), args)


@case("torch_index_select")
def torch_index_select(name, draw):
    dtype, shape = draw.dtype("ifc"), draw.shape(1, may_be_empty=False)
    axis = draw.number(0, len(shape) - 1)
    args = [draw.values(shape, dtype), np.asarray(draw.random.integers(0, shape[axis], draw.shape(0, 2)), np.int32)]
    result, attributes = typed(np.take(*args, axis).shape, dtype), f"dim = {axis} : i64, batch_dims = 0 : i64"
    return Case(one_op("stablehlo.torch_index_select", args, [result], attributes), args)


def _combining(draw, *more):
    """A dtype, an op for a body, and an initial value that the op leaves others alone with."""
    dtype = draw.dtype("biuffc")
    if dtype == "bool":
        name = draw.pick("or", "and", "add", "xor", *more)
        return dtype, name, np.asarray(name == "and")
    name = draw.pick("add", "add", "multiply", *["maximum", "minimum"] * (dtype not in COMPLEX), *more)
    if name in ("maximum", "minimum"):
        ends = (-np.inf, np.inf) if dtype in FLOATS else (iinfo(np.dtype(dtype)).min, iinfo(np.dtype(dtype)).max)
        return dtype, name, np.asarray(ends[name == "minimum"], dtype_named(dtype))
    return dtype, name, np.asarray(name == "multiply").astype(dtype_named(dtype))


def _terms(draw, shape, dtype, name):
    """A long product stays in range, and complex infinities, whose products hang on the order, stay out."""
    if name != "multiply" or dtype not in FLOATS + COMPLEX:
        return draw.values(shape, dtype)
    return np.asarray(1 + draw.values(shape, dtype, False) / 32).astype(dtype_named(dtype))


@case("scatter")
def scatter(name, draw):
    names = "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims"
    shape, indices, _, whole, numbers = _windows(draw, f"{names} scatter_dims_to_operand_dims")
    dtype, body, _ = _combining(draw, "last", "last")
    args = [_terms(draw, shape, dtype, body), indices, _terms(draw, whole, dtype, body)]
    attributes = f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"
    return Case(
        one_op("stablehlo.scatter", args, [typed(shape, dtype)], attributes, [combiner(body, dtype)]), args, 8, True
    )


@case("reduce")
def reduce(name, draw):
    import jax

    if draw.number(0, 3) == 0:
        x = draw.values(shape := draw.shape(1, may_be_empty=False), draw.dtype("if"))
        return Case(
            traced(partial(draw.pick(jax.numpy.argmax, jax.numpy.argmin), axis=draw.order(len(shape))[0]), x), [x]
        )
    (dtype, body, init), shape = _combining(draw), draw.shape()
    args, axes = [_terms(draw, shape, dtype, body), init], draw.axes(len(shape))
    result = typed([size for axis, size in enumerate(shape) if axis not in axes], dtype)
    text = one_op("stablehlo.reduce", args, [result], f"dimensions = {array(axes)}", [combiner(body, dtype)])
    return Case(text, args, 16, True)


def _sliding(draw, shape, most, is_dilated=True):
    """The window's sizes, strides, padding, the dilations of base and window, and the number of windows."""
    axes = []
    for extent in shape:
        base, gap = (draw.pick(1, 1, 1, 2) if is_dilated else 1 for _ in range(2))
        size, stride, low = draw.number(1, most), draw.number(1, 3), draw.number(-is_dilated, 2)
        high = max(draw.number(-is_dilated, 2), _dilated(size, gap) - _dilated(extent, base) - low)
        count = (_dilated(extent, base) + low + high - _dilated(size, gap)) // stride + 1
        axes.append((size, stride, [low, high], base, gap, count))
    sizes, strides, padding, bases, gaps, counts = ([axis[field] for axis in axes] for field in range(6))
    return sizes, strides, f"dense<{padding or ''}> : tensor<{len(shape)}x2xi64>", bases, gaps, counts


@case("reduce_window")
def reduce_window(name, draw):
    (dtype, body, init), is_long = _combining(draw), draw.number(0, 3) == 0
    shape = draw.numbers(draw.number(1, 2), 20, 40) if is_long else draw.shape(1, may_be_empty=False)
    sizes, strides, padding, bases, gaps, counts = _sliding(draw, shape, 45 // len(shape) ** 2 if is_long else 3)
    attributes = (
        f"window_dimensions = {array(sizes)}, window_strides = {array(strides)}, padding = {padding}, "
        f"base_dilations = {array(bases)}, window_dilations = {array(gaps)}"
    )
    args = [_terms(draw, shape, dtype, body), init]
    text = one_op("stablehlo.reduce_window", args, [typed(counts, dtype)], attributes, [combiner(body, dtype)])
    return Case(text, args, 16, True)


def _comparator(direction, dtypes, how=""):
    scalars = [typed((), dtype) for dtype in dtypes]
    inputs = ", ".join(f"%{side}{index}: {scalar}" for index, scalar in enumerate(scalars) for side in "ab")
    comparison = f"%c = stablehlo.compare {direction}, %a0, %b0{how} : ({scalars[0]}, {scalars[0]}) -> tensor<i1>"
    return f"{{\n^bb0({inputs}):\n  {comparison}\n  stablehlo.return %c : tensor<i1>\n}}"


@case("select_and_scatter")
def select_and_scatter(name, draw):
    dtype, shape = draw.dtype("iff"), draw.shape(1, may_be_empty=False)
    sizes, strides, padding, _, _, counts = _sliding(draw, shape, 3, is_dilated=False)
    args = [draw.values(shape, dtype), draw.values(counts, dtype), np.zeros((), dtype_named(dtype))]
    attributes = f"window_dimensions = {array(sizes)}, window_strides = {array(strides)}, padding = {padding}"
    regions = [_comparator(draw.pick("GE", "LT"), [dtype]), combiner(draw.pick("add", "maximum", "last"), dtype)]
    return Case(one_op(f"stablehlo.{name}", args, [typed(shape, dtype)], attributes, regions), args, 8, True)


@case("map")
def mapping(name, draw):
    dtype, shape = draw.dtype("if"), draw.shape(1)
    args, regions = [draw.values(shape, dtype) for _ in range(2)], [combiner(draw.pick("subtract", "last"), dtype)]
    return Case(
        one_op("stablehlo.map", args, [typed(shape, dtype)], f"dimensions = {array(range(len(shape)))}", regions), args
    )


@case("sort")
def sort(name, draw):
    import jax

    shape = draw.shape(0, 2, may_be_empty=False)
    shape.insert(axis := draw.number(0, len(shape)), draw.number(1, 21))
    dtypes = [draw.dtype("biuff"), *(draw.dtype("bifc") for _ in range(draw.number(0, 2)))]
    args = [draw.values(shape, dtype) for dtype in dtypes]
    if draw.pick(True, False):
        keys = 1 + (len(args) > 1 and dtypes[1] not in COMPLEX)
        return Case(traced(lambda *each: jax.lax.sort(each, axis, num_keys=keys), *args), args)
    regions = [_comparator(draw.pick("LT", "GT"), dtypes, ", TOTALORDER" * (dtypes[0] in FLOATS))]
    attributes = f"dimension = {draw.pick(axis, axis - len(shape))} : i64, is_stable = true"
    return Case(one_op("stablehlo.sort", args, [typed(shape, dtype) for dtype in dtypes], attributes, regions), args)


@case("top_k", "topk", "custom_call.mhlo.topk", "custom_call.TopK")
def top_k(name, draw):
    dtype, batch, length = draw.dtype("iuff"), draw.shape(0, 2, may_be_empty=False), draw.number(1, 13)
    args, k = [draw.values([*batch, length], dtype)], draw.number(1, length)
    results, options = [typed([*batch, k], each) for each in (dtype, "int32")], f"k = {k} : i64"
    if name == "top_k":
        return Case(one_op("chlo.top_k", args, results, options), args)
    if name == "custom_call.TopK":
        from irrun._formats.hlo.shapes import spell as shape_of

        values, indices = (shape_of(type_of(np.empty([*batch, k], dtype_named(each)))) for each in (dtype, "int32"))
        lines = f"  x = {shape_of(type_of(args[0]))} parameter(0)\n  ROOT r = ({values}, {indices}) custom-call(x)"
        return Case(f'HloModule m\n\nENTRY main {{\n{lines}, custom_call_target="TopK"\n}}\n', args)
    options += f", largest = {draw.pick('true', 'false')}"
    if name == "topk":
        return Case(one_op("mhlo.topk", args, results, options), args)
    attributes = f'call_target_name = "mhlo.topk", mhlo.attributes = {{{options}}}'
    return Case(one_op("stablehlo.custom_call", args, results, attributes), args)


def _factors(draw):
    dtype = draw.dtype("biufffc")
    return dtype, {"int8": "int32", "bfloat16": "float32"}.get(dtype, dtype) if draw.pick(True, False) else dtype


@case("dot_general")
def dot_general(name, draw):
    dtype, result = _factors(draw)
    batch, depth, rows, columns = (draw.shape(0, 2, may_be_empty=False) for _ in range(4))
    args, numbers = [], []
    for side, free in (("lhs", rows), ("rhs", columns)):
        rank = len(batch) + len(depth) + len(free)
        places = draw.order(rank)
        places[rank - len(free) :] = sorted(places[rank - len(free) :])
        args.append(
            draw.values(
                [[*batch, *depth, *free][places.index(axis)] for axis in range(rank)], dtype, dtype not in COMPLEX
            )
        )
        groups = {"batching": places[: len(batch)], "contracting": places[len(batch) : len(batch) + len(depth)]}
        numbers += [f"{side}_{kind}_dimensions = {axes}" for kind, axes in groups.items() if axes]
    attributes = f"dot_dimension_numbers = #stablehlo.dot<{', '.join(numbers)}>"
    return Case(
        one_op("stablehlo.dot_general", args, [typed([*batch, *rows, *columns], result)], attributes), args, 16, True
    )


@case("dot")
def dot(name, draw):
    (dtype, result), depth = _factors(draw), draw.number(1, 5)
    rows, columns = (draw.shape(0, 1, may_be_empty=False) for _ in range(2))
    args = [draw.values(shape, dtype, dtype not in COMPLEX) for shape in ([*rows, depth], [depth, *columns])]
    return Case(one_op("stablehlo.dot", args, [typed([*rows, *columns], result)]), args, 16, True)


@case("convolution")
def convolution(name, draw):
    (dtype, result), extents = _factors(draw), draw.numbers(draw.pick(0, 1, 2, 2, 3), 1, 6)
    sizes, strides, padding, bases, gaps, counts = _sliding(draw, extents, 3)
    (batch, features, outputs, groups), rank = draw.numbers(4, 1, 3), len(extents)
    of_batch, of_features = draw.pick((1, groups), (1, groups), (groups, 1))
    sides = [
        (["b", "f"], [batch * of_batch, features * of_features, *extents]),
        (["o", "i"], [outputs * groups, features, *sizes]),
        (["b", "f"], [batch, outputs * groups, *counts]),
    ]
    labels, shapes = [], []
    for letters, shape in sides:
        order = draw.order(rank + 2)
        labels.append(f"[{', '.join(str([*letters, *range(rank)][axis]) for axis in order)}]")
        shapes.append([shape[axis] for axis in order])
    flips = ", ".join(draw.pick("false", "false", "true") for _ in extents)
    attributes = (
        f"dimension_numbers = #stablehlo.conv<{labels[0]}x{labels[1]}->{labels[2]}>, padding = {padding}, "
        f"window_strides = {array(strides)}, lhs_dilation = {array(bases)}, rhs_dilation = {array(gaps)}, "
        f"window_reversal = array<i1{': ' * bool(flips)}{flips}>, "
        f"batch_group_count = {of_batch} : i64, feature_group_count = {of_features} : i64"
    )
    args = [draw.values(shape, dtype, dtype not in COMPLEX) for shape in shapes[:2]]
    return Case(one_op("stablehlo.convolution", args, [typed(shapes[2], result)], attributes), args, 16, True)


@case("batch_norm_inference", "batch_norm_training", "batch_norm_grad")
def batch_norm(name, draw):
    dtype, shape = draw.dtype("f"), [size + 2 for size in draw.shape(2, 4, may_be_empty=False)]
    axis = draw.number(0, len(shape) - 1)
    x, grad = (draw.values(shape, dtype, False) for _ in range(2))
    scale, offset, mean, variance = (draw.values([shape[axis]], dtype, False) for _ in range(4))
    args = {
        "batch_norm_inference": [x, scale, offset, mean, abs(variance)],
        "batch_norm_training": [x, scale, offset],
        "batch_norm_grad": [x, scale, mean, abs(variance), grad],
    }[name]
    results = [typed(shape, dtype), *[typed([shape[axis]], dtype)] * (0 if name.endswith("inference") else 2)]
    attributes = f"epsilon = 0.125 : f32, feature_index = {axis} : i64"
    return Case(one_op(f"stablehlo.{name}", args, results, attributes), args, 32, True)


@case("fft")
def fft(name, draw):
    kind, real = draw.pick("FFT", "IFFT", "RFFT", "IRFFT"), draw.pick("float32", "float64")
    lengths, batch = draw.pick(draw.numbers(draw.number(1, 3), 1, 8), [draw.number(90, 99)]), draw.shape(0, 1, False)
    complex_, half = np.result_type(real, "complex64").name, [*lengths[:-1], lengths[-1] // 2 + 1]
    sides = {"RFFT": [(lengths, real), (half, complex_)], "IRFFT": [(half, complex_), (lengths, real)]}
    (before, dtype), (after, result) = sides.get(kind, [(lengths, complex_)] * 2)
    args = [draw.values([*batch, *before], dtype)]
    attributes = f"fft_type = #stablehlo<fft_type {kind}>, fft_length = {array(lengths)}"
    return Case(one_op("stablehlo.fft", args, [typed([*batch, *after], result)], attributes), args, 32, True)


def _matrices(draw, dtype, batch, size, is_definite):
    """Well conditioned. Some of those that are to be positive definite are not, if values are wild."""
    noise = draw.values([*batch, size, size], dtype, False)
    noise = noise / (2 * size * np.abs(noise).max())
    signs = np.where(draw.random.random([*batch, 1, size]) < (0.1 * draw.is_wild if is_definite else 0.5), -1, 1)
    return (noise * (1 - np.eye(size)) + np.eye(size) * signs * draw.pick(1, 3)).astype(dtype_named(dtype))


@case("cholesky")
def cholesky(name, draw):
    dtype = draw.dtype("ffc")
    a = _matrices(draw, dtype, draw.shape(0, 2, False), draw.number(1, 6), True)
    return Case(
        one_op("stablehlo.cholesky", [a], [typed(a.shape, dtype)], f"lower = {draw.pick('true', 'false')}"),
        [a],
        16,
        True,
    )


@case("triangular_solve")
def triangular_solve(name, draw):
    dtype, batch, size = draw.dtype("ffc"), draw.shape(0, 2, False), draw.number(1, 6)
    left, lower, unit = (draw.pick("true", "false") for _ in range(3))
    b = draw.values([*batch, *[size, draw.number(1, 4)][:: 1 if left == "true" else -1]], dtype, False)
    args = [_matrices(draw, dtype, batch, size, False), b]
    attributes = (
        f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}, "
        f"transpose_a = #stablehlo<transpose {draw.pick('NO_TRANSPOSE', 'TRANSPOSE', 'ADJOINT')}>"
    )
    return Case(one_op("stablehlo.triangular_solve", args, [typed(b.shape, dtype)], attributes), args, 16, True)


_LETTERS = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
_ROUTINES = {"potrf": "sdcz", "trsm": "sdcz", "getrf": "sdcz", "geqrf": "sd", "orgqr": "sd"}


@case(*(f"custom_call.lapack_{letter}{routine}_ffi" for routine, letters in _ROUTINES.items() for letter in letters))
def lapack(name, draw):
    from jax import lax, numpy

    dtype, routine = _LETTERS[name[19]], name[20:-4]
    batch, size = draw.shape(0, 1, False), draw.number(2, 6)
    if routine == "potrf":
        args, function = (
            [_matrices(draw, dtype, batch, size, True)],
            partial(lax.linalg.cholesky, symmetrize_input=False),
        )
    elif routine == "trsm":
        options = {key: draw.pick(True, False) for key in ("left_side", "lower", "transpose_a", "unit_diagonal")}
        args = [_matrices(draw, dtype, [], size, False), draw.values([size, size], dtype, False)]
        function = partial(lax.linalg.triangular_solve, **options)
    else:
        args = [draw.values([*batch, size, draw.number(2, 6)], dtype, False)]
        function = (lambda a: lax.linalg.lu(a)[:2]) if routine == "getrf" else numpy.linalg.qr
    return Case(traced(function, *args), args, 64, True)


@case("composite")
def composite(name, draw):
    from jax import lax

    args = [draw.values(draw.shape(), draw.dtype("if"))]
    return Case(traced(lax.composite(lambda x: lax.max(x * x, -x), "my.op"), *args), args)
