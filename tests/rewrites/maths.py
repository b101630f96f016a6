"""Random arguments for PyTorch's ops that compute: pointwise ones, reductions, indexing, layers and linear algebra."""

import torch

from rewrites.aten import DTYPES, FLOATS, INTEGERS, NUMBERS, call

WIDE = (torch.float32, torch.float64)
BITS = (*INTEGERS, torch.int16, torch.bool)
SAMPLERS = {}


def sampler(names):
    """Declare a sampler for ops, named without `aten.` and `.default`."""

    def declare(function):
        SAMPLERS.update({f"aten.{name}{'' if '.' in name else '.default'}": function for name in names.split()})
        return function

    return declare


def spelled(names, overloads):
    return " ".join(f"{name}.{overload}" for name in names.split() for overload in overloads.split())


def anything(d, dtype=DTYPES, low=0):
    return d.tensor(d.shape(d.randint(low, 3)), dtype)


def with_axis(d, dtype=DTYPES):
    x = anything(d, dtype)
    return x, d.axis(x.ndim)


def with_axes(d, dtype=DTYPES):
    x = anything(d, dtype)
    axes = d.sample(range(x.ndim), d.randint(0, x.ndim))
    return x, [axis - x.ndim * d.flag() for axis in axes], d.flag()


def pair(d, dtype=DTYPES):
    """They broadcast, and now and then differ in dtype."""
    x = anything(d, dtype)
    shape = [d.choice([size, size, 1]) for size in x.shape[d.randint(0, x.ndim) :]]
    return x, d.tensor(shape, dtype if d.random() < 0.3 else x.dtype)


def number(d):
    return d.choice([2, -3, 1, 0.5, -1.3, 0.1])


def whole_range(d, x):
    """Integers from all of their dtype."""
    if x.dtype not in BITS or x.dtype == torch.bool or d.flag():
        return x
    return d.integers(x.shape, -(2**62), 2**62).mul(2).add(x).to(x.dtype)


def distinct(d):
    """Values with no ties, and an axis."""
    shape = d.shape(d.randint(0, 3))
    values = torch.randperm(torch.Size(shape).numel(), generator=d.generator).reshape(shape)
    return values.to(d.choice([*WIDE, torch.int64, torch.int32])) - 5, d.axis(len(shape))


def length(x, axis):
    return x.shape[axis] if x.ndim else 1


# Pointwise.


@sampler(
    """expm1 log1p exp2 log2 log10 tanh sinh cosh asinh atanh atan asin acos sin cos tan sinc erf erfc erfinv
    lgamma arcsinh arctanh arctan arcsin arccos digamma i0 neg negative abs absolute reciprocal rsqrt sign sgn
    signbit isnan isinf isposinf isneginf isfinite floor ceil trunc fix frac round square logical_not sigmoid silu
    selu mish relu relu6 log_sigmoid hardsigmoid hardswish special_expm1 special_log1p special_exp2
    special_sinc special_erf
    special_erfc special_erfcx special_ndtr special_log_ndtr special_erfinv special_ndtri special_gammaln special_psi
    special_digamma special_i0 special_i0e special_i1 special_i1e special_modified_bessel_i0 special_modified_bessel_i1
    special_expit special_round msort median nanmedian max min any all count_nonzero"""
)
def unary(d):
    x = anything(d)
    return (x * d.choice([1, 1, 4, 0.25]) if x.is_floating_point() else x,)


sampler("acosh arccosh")(lambda d: [x.abs() + 1.1 if x.is_floating_point() and not d.special else x for x in unary(d)])
sampler(
    spelled("mul multiply div divide true_divide eq ne lt le gt ge copysign xlogy", "Tensor")
    + """ maximum minimum max.other min.other fmax fmin atan2 arctan2 hypot logaddexp logaddexp2 special_xlogy
    special_xlog1py logical_and logical_or logical_xor clamp_min.Tensor clamp_max.Tensor"""
)(pair)
sampler(
    spelled("mul multiply div divide true_divide eq ne lt le gt ge copysign", "Scalar")
    + " xlogy.Scalar_Other special_xlogy.other_scalar special_xlog1py.other_scalar clamp_min clamp_max"
)(lambda d: (anything(d), number(d)))
sampler("xlogy.Scalar_Self special_xlogy.self_scalar special_xlog1py.self_scalar")(lambda d: (number(d), anything(d)))
sampler(spelled("add sub subtract rsub", "Scalar"))(lambda d: (anything(d), number(d), d.choice([1, 2, -3])))
sampler(spelled("add sub subtract rsub", "Tensor"))(lambda d: call(*pair(d), alpha=d.choice([1, 1, 2, -3])))
sampler("addcmul addcdiv")(lambda d: call(anything(d, low=0).sum(), *pair(d, NUMBERS), value=d.choice([1, 2, -3])))
sampler("logit special_logit")(lambda d: (anything(d, WIDE) / 2, d.choice([None, 0.125])))
sampler("round.decimals")(lambda d: call(anything(d, WIDE) * 50, decimals=d.randint(-1, 2)))
sampler("nan_to_num")(lambda d: (anything(d), *(d.choice([None, 2.5]) for _ in range(3))))
sampler("clamp clip")(lambda d: (anything(d), d.choice([None, number(d)]), d.choice([None, number(d)])))
sampler("clamp.Tensor clip.Tensor")(lambda d: (*pair(d), d.choice([None, d.tensor([], DTYPES)])))
sampler("mvlgamma special_multigammaln")(lambda d: (anything(d, WIDE).abs() + 2, d.randint(1, 4)))
sampler("polygamma special_polygamma")(lambda d: (d.randint(0, 4), anything(d, WIDE).abs() + 0.1))
sampler("special_zeta")(lambda d: [x.abs() + 1.1 for x in pair(d, WIDE)])
sampler("special_zeta.self_scalar")(lambda d: (2.5, anything(d, WIDE).abs() + 0.1))
sampler("special_zeta.other_scalar")(lambda d: (anything(d, WIDE).abs() + 1.1, 0.5))
sampler("pow.Tensor_Scalar")(lambda d: (anything(d, NUMBERS), d.choice([0, 1, 2, 3, 5, -1, -2, 2.0, 0.5, 1.7])))
sampler("pow.Scalar")(lambda d: (d.choice([2, 3, 0.5]), anything(d, (*WIDE, torch.int64, torch.int32))))


@sampler("pow.Tensor_Tensor")
def raised(d):
    """A negative base gives no gradient by the exponent, so only the draws with special values have one."""
    base, exponent = pair(d, d.choice([WIDE, INTEGERS]))
    return base.abs() if base.is_floating_point() and not d.special else base, exponent


def divided(d):
    x, divisor = pair(d, d.choice([WIDE, INTEGERS]))
    return x * 3, torch.where(divisor == 0, 3, divisor)


MODES = [None, "floor", "trunc"]
sampler("remainder.Tensor fmod.Tensor floor_divide")(divided)
sampler("remainder.Scalar fmod.Scalar floor_divide.Scalar")(lambda d: (divided(d)[0], d.choice([2, 7, 0.75, -1.25])))
sampler("remainder.Scalar_Tensor")(lambda d: (d.choice([7, 2.5]), divided(d)[1]))
sampler("div.Tensor_mode")(lambda d: call(*divided(d), rounding_mode=d.choice(MODES)))
sampler("div.Scalar_mode")(lambda d: call(divided(d)[0], d.choice([2, 7, -1.25]), rounding_mode=d.choice(MODES)))


def chosen(d):
    x, other = pair(d)
    return d.tensor(x.shape, torch.bool), x, other


sampler("where.self")(chosen)
sampler("where.ScalarOther")(lambda d: (*chosen(d)[:2], number(d)))
sampler("where.ScalarSelf")(lambda d: (lambda mask, x, _: (mask, number(d), x))(*chosen(d)))
sampler("where.Scalar")(lambda d: (chosen(d)[0], number(d), number(d)))

BITWISE = "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__"
sampler(spelled(BITWISE, "Tensor"))(lambda d: [whole_range(d, x) for x in pair(d, BITS)])
sampler(spelled(BITWISE, "Scalar"))(lambda d: (whole_range(d, anything(d, BITS)), d.choice([True, 5, 127, -2])))
sampler("bitwise_not")(lambda d: (whole_range(d, anything(d, BITS)),))
sampler("gcd lcm")(lambda d: [x * 7 for x in pair(d, (torch.int32, torch.int64))])


@sampler(spelled("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift", "Tensor"))
def shifted(d):
    x = whole_range(d, anything(d, INTEGERS))
    return x, d.integers(x.shape, -1, torch.iinfo(x.dtype).bits + 1, x.dtype)


@sampler("__lshift__.Scalar __rshift__.Scalar bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar")
def shifted_by_number(d):
    return shifted(d)[0], d.choice([0, 1, 7, 31, 63])


sampler("gelu")(lambda d: call(anything(d, FLOATS) * 2, approximate=d.choice(["none", "tanh"])))
sampler("elu")(lambda d: (anything(d, FLOATS), *(d.choice([1, 0.5, 2]) for _ in range(3))))
sampler("celu leaky_relu")(lambda d: (anything(d, FLOATS), d.choice([1, 0.3, 2])))
sampler("softplus")(lambda d: (anything(d, FLOATS) * 4, d.choice([1, 0.5, 3]), d.choice([20, 1])))
sampler("threshold")(lambda d: (anything(d, NUMBERS), d.choice([1, 0]), d.choice([0, 7])))
sampler("hardtanh")(lambda d: (anything(d, NUMBERS), d.choice([0, -1, -0.5]), d.choice([1, 2.5])))
sampler("glu")(lambda d: (d.tensor([4, d.size(), 6]), d.choice([0, -1])))


@sampler("prelu")
def prelu(d):
    x = anything(d, FLOATS)
    return x, d.tensor([x.shape[1] if x.ndim > 1 and d.flag() else 1], x.dtype)


# Along axes.

sampler("cummax cummin logcumsumexp _logcumsumexp")(with_axis)
sampler("cumsum cumprod")(lambda d: call(*with_axis(d), dtype=d.choice([None, None, torch.float64])))
sampler("sum prod mean")(lambda d: call(anything(d), dtype=d.choice([None, None, torch.float64])))
sampler("sum.dim_IntList mean.dim amax amin nansum nanmean logsumexp special_logsumexp any.dims all.dims")(with_axes)
sampler("prod.dim_int max.dim min.dim argmax argmin any.dim all.dim median.dim")(lambda d: (*with_axis(d), d.flag()))
sampler("count_nonzero.dim_IntList")(lambda d: with_axes(d)[:2])
sampler("aminmax")(lambda d: call(anything(d), dim=d.choice([None, 0, -1]), keepdim=d.flag()))
sampler("var std var_mean std_mean")(lambda d: (anything(d, FLOATS), d.flag()))


def varied(d):
    x, axes, _ = with_axes(d, FLOATS)
    return x, axes or None  # For an empty list, the op's own gradient counts one element.


sampler(spelled("var std var_mean std_mean", "dim"))(lambda d: (*varied(d), d.flag(), d.flag()))
sampler(spelled("var std var_mean std_mean", "correction"))(
    lambda d: call(*varied(d), correction=d.choice([None, 0, 2, 0.5]), keepdim=d.flag())
)
ORDERS = [0, 1, 2, 2, 3, 0.5, -1, torch.inf, -torch.inf]
sampler("norm.Scalar")(lambda d: (anything(d, FLOATS), d.choice(ORDERS)))
sampler("softmax.int log_softmax.int special_softmax _safe_softmax")(
    lambda d: (*with_axis(d, FLOATS), d.choice([None, torch.float64]))
)
sampler("special_log_softmax")(lambda d: call(*with_axis(d, FLOATS), dtype=d.choice([None, torch.float64])))
sampler("_softmax _log_softmax")(lambda d: (*with_axis(d, FLOATS), False))


@sampler("linalg_vector_norm norm.ScalarOpt_dim linalg_norm")
def norm(d):
    x, axes, keepdim = with_axes(d, FLOATS)
    return x, d.choice(ORDERS), axes, keepdim


def sorted_stably(d):
    x, axis = with_axis(d)
    return call(x, stable=True, dim=axis, descending=d.flag())


sampler("sort argsort")(lambda d: (*with_axis(d), d.flag()))
sampler("sort.stable argsort.stable")(sorted_stably)
sampler("nanmedian.dim")(lambda d: (*with_axis(d), d.flag()))
sampler("mode")(lambda d: (*distinct(d), d.flag()))


@sampler("topk kthvalue")
def by_rank(d):
    x, axis = distinct(d)
    return x, min(d.randint(1, 3), length(x, axis)), axis, d.flag()


def quantile(d, q):
    x, axis = with_axis(d, WIDE)
    way = d.choice(["linear", "lower", "higher", "midpoint", "nearest"])
    return call(x, q(x), d.choice([axis, None]), d.flag(), interpolation=way)


sampler("quantile nanquantile")(lambda d: quantile(d, lambda x: x.new_tensor(d.choice([0.3, [0, 0.5, 0.9, 1]]))))
sampler("quantile.scalar nanquantile.scalar")(lambda d: quantile(d, lambda x: d.choice([0.0, 0.3, 0.5, 1.0])))


@sampler("searchsorted.Tensor")
def searchsorted(d):
    batch = d.shape(d.randint(0, 2))
    boundaries, order = d.tensor([*batch, d.randint(1, 9)], NUMBERS), None
    x = d.tensor([*batch, d.size()], boundaries.dtype)
    if d.flag():
        order = boundaries.argsort()
    else:
        boundaries = boundaries.sort().values
    return call(boundaries, x, out_int32=d.flag(), side=d.choice([None, "left", "right"]), sorter=order)


def boundaries_of(d):
    return d.tensor([d.randint(1, 9)], NUMBERS).sort().values


sampler("searchsorted.Scalar")(lambda d: call(boundaries_of(d), number(d), right=d.flag()))
sampler("bucketize.Tensor")(lambda d: call(anything(d, NUMBERS), boundaries_of(d), right=d.flag(), out_int32=d.flag()))
sampler("bucketize.Scalar")(lambda d: call(number(d), boundaries_of(d), right=d.flag()))
sampler("isin.Tensor_Tensor")(lambda d: call(anything(d, INTEGERS), anything(d, NUMBERS), invert=d.flag()))
sampler("isin.Tensor_Scalar")(lambda d: call(anything(d, NUMBERS), number(d), invert=d.flag()))
sampler("isin.Scalar_Tensor")(lambda d: call(number(d), anything(d, NUMBERS), invert=d.flag()))
sampler("histc")(lambda d: (anything(d, WIDE), d.randint(1, 6), *d.choice([(0, 0), (-1, 1), (-0.5, 2)])))


@sampler("bincount")
def bincount(d):
    x = d.integers([d.size()], 0, 6, d.choice(INTEGERS))
    return x, d.choice([None, d.tensor(x.shape, NUMBERS)]), d.choice([0, 9])


# Indexing.


def scattered(d, dtype=DTYPES):
    x, axis = with_axis(d, dtype)
    shape = [max(size - d.choice([0, 0, 1]), 1) for size in x.shape]
    if x.ndim:
        shape[axis] = d.size()
    src = d.tensor([size + d.choice([0, 0, 1]) for size in shape], x.dtype)
    return x, axis, d.integers(shape, 0, length(x, axis) - 1), src


def reducing(d, arguments):
    return call(*arguments, d.choice(["sum", "prod", "mean", "amax", "amin"]), include_self=d.flag())


sampler("gather")(lambda d: scattered(d)[:3])
sampler("scatter.src")(scattered)
sampler("scatter.value")(lambda d: (*scattered(d)[:3], 2))
sampler("scatter.reduce")(lambda d: call(*scattered(d, WIDE), reduce=d.choice(["add", "multiply"])))
sampler("scatter.value_reduce")(lambda d: call(*scattered(d, WIDE)[:3], 2, reduce=d.choice(["add", "multiply"])))
sampler("scatter_reduce.two")(lambda d: reducing(d, scattered(d, (*WIDE, torch.int64, torch.int32))))


def indexed(d, dtype=DTYPES):
    x, axis = with_axis(d, dtype)
    index = d.integers([d.size() if x.ndim else 1], 0, length(x, axis) - 1)
    return x, axis, index, d.tensor(x.index_select(axis, index).shape, x.dtype)


SUMMED = (*WIDE, *INTEGERS, torch.bool)  # The ops round narrow floats after every term.
sampler("scatter_add")(lambda d: scattered(d, SUMMED))
sampler("index_select")(lambda d: indexed(d)[:3])
sampler("index_add")(lambda d: call(*indexed(d, SUMMED), alpha=d.choice([1, 2])))
sampler("index_reduce")(lambda d: reducing(d, indexed(d, (*WIDE, torch.int64))))
sampler("index_fill.int_Scalar")(lambda d: (*indexed(d)[:3], 2))
sampler("index_fill.int_Tensor")(lambda d: (*indexed(d)[:3], torch.tensor(2.0)))


@sampler("index_copy")
def copied(d):
    """The op does not say which of several writes to a place wins."""
    x, axis = with_axis(d)
    index = torch.randperm(length(x, axis), generator=d.generator)[d.randint(0, min(x.ndim, 1)) :]
    return x, axis, index, d.tensor(x.index_select(axis, index).shape, x.dtype)


def advanced(d, dtype=DTYPES):
    x, shape = anything(d, dtype, low=1), d.shape(d.randint(0, 2))
    if d.random() < 0.3:
        first = d.randrange(x.ndim)
        return x, [*[None] * first, d.tensor(x.shape[first : d.randint(first + 1, x.ndim)], torch.bool)]
    indices = [d.integers(shape[d.randint(0, 1) :], -size, size - 1) for size in x.shape[: d.randint(1, x.ndim)]]
    return x, [None if d.random() < 0.3 else index for index in indices[:-1]] + indices[-1:]


def put(d):
    x, indices = advanced(d, SUMMED)
    shape = torch.ops.aten.index.Tensor(x, indices).shape
    return x, indices, d.tensor(shape[d.choice([0, 0, 1, 9]) :], x.dtype), d.flag()


sampler("index.Tensor _unsafe_index.Tensor")(advanced)
sampler("index_put _unsafe_index_put")(put)


@sampler("take")
def take(d, dtype=DTYPES):
    x = anything(d, dtype)
    return x, d.integers(d.shape(d.randint(0, 2)), -x.numel(), x.numel() - 1)


@sampler("put")
def put_flat(d):
    x, index = take(d, SUMMED)
    return x, index, d.tensor(index.shape, x.dtype), d.flag()


@sampler("take_along_dim")
def take_along(d):
    x, axis = with_axis(d)
    shape = [d.choice([size, 1]) for size in x.shape]
    return x, d.integers(shape, 0, length(x, axis) - 1), d.choice([axis, axis, None])


def masked(d):
    x, other = pair(d)
    return x, d.tensor(other.shape, torch.bool)


sampler("masked_fill.Scalar")(lambda d: (*masked(d), d.choice([2, 0, -torch.inf])))
sampler("masked_fill.Tensor")(lambda d: (*masked(d), torch.tensor(2.0)))
sampler("masked_scatter")(lambda d: (lambda x, mask: (x, mask, d.tensor([x.numel()], x.dtype)))(*masked(d)))
sampler("embedding")(lambda d: (d.tensor([5, 3]), d.integers(d.shape(d.randint(0, 2)), 0, 4), d.choice([-1, 2])))
sampler("one_hot")(lambda d: (d.integers(d.shape(d.randint(0, 2)), 0, 4), d.choice([5, 7, -1])))


@sampler("embedding_bag")
def embedding_bag(d):
    weight, indices, mode = d.tensor([5, 3], WIDE), d.integers([d.size(3, 8)], 0, 4), d.randint(0, 2)
    starts, has_end = [0, *sorted(d.ints(d.randint(0, 3), 0, 3))], d.flag()
    offsets = torch.tensor(starts + [len(indices)] * has_end)
    scales = d.tensor(indices.shape, weight.dtype) if mode == 0 and d.flag() else None
    return weight, indices, offsets, False, mode, False, scales, has_end


sampler("embedding_bag.padding_idx")(lambda d: (*embedding_bag(d), d.choice([None, 1, -1])))

# Layers.


def maybe(d, *tensors):
    return [d.choice([each, each, None]) for each in tensors]


@sampler("scaled_dot_product_attention")
def attention(d):
    dtype, batch, queries, keys, group = d.choice(WIDE), d.size(), d.size(), d.size(), d.choice([1, 1, 2])
    query = d.tensor([batch, 2 * group, queries, 4], dtype, special=False)
    key, value = (d.tensor([batch, 2, keys, 4], dtype, special=False) for _ in range(2))
    allowed = d.tensor([queries, keys], torch.bool)
    mask = d.choice([None, None, allowed, d.tensor(allowed.shape, dtype, special=False).where(allowed, -torch.inf)])
    is_causal = mask is None and d.flag()
    return call(query, key, value, mask, 0.0, is_causal, scale=d.choice([None, 0.3]), enable_gqa=group > 1)


@sampler("layer_norm native_layer_norm")
def layer_norm(d):
    shape = d.ints(d.randint(1, 2), 3, 5)
    x = d.tensor([*d.shape(d.randint(0, 2)), *shape], special=False)
    return x, shape, *maybe(d, d.tensor(shape, x.dtype), d.tensor(shape, x.dtype)), d.choice([1e-5, 0.1])


sampler("rms_norm")(lambda d: (*layer_norm(d)[:3], d.choice([None, 0.1])))


def channels(d, count):
    """A batch, and vectors of a value for each channel."""
    x = d.tensor([d.size(2), 6, *d.shape(d.randint(0, 2), 3)], WIDE, special=False)
    return x, *(d.tensor([6], x.dtype, special=False) for _ in range(count))


@sampler("group_norm")
def group_norm(d):
    x, weight, bias = channels(d, 2)
    return x, d.choice([1, 2]), *maybe(d, weight, bias), 0.01


@sampler("native_group_norm")
def native_group_norm(d):
    x, groups, weight, bias, eps = group_norm(d)
    return x, weight, bias, x.shape[0], 6, x[0, 0].numel(), groups, eps


@sampler("_native_batch_norm_legit_no_training")
def frozen_batch_norm(d):
    x, weight, bias, mean, variance = channels(d, 4)
    return x, *maybe(d, weight, bias), mean, variance.abs(), 0.1, 0.01


@sampler("batch_norm instance_norm")
def batch_norm(d):
    x, weight, bias, *statistics, momentum, eps = frozen_batch_norm(d)
    from_input = d.flag()
    return x, weight, bias, *([None, None] if from_input else statistics), from_input, momentum, eps, False


def classified(d, rank):
    x = d.tensor([d.size(), 4, *d.shape(2)][:rank] if rank > 1 else [4], WIDE, special=False)
    target = d.integers(x.shape[:1] + x.shape[2:] if rank > 1 else [], 0, 3)
    weight = d.tensor([4], x.dtype, special=False).abs()
    return x, target, *maybe(d, weight), d.randint(0, 2), d.choice([-100, 1])


sampler("nll_loss_nd")(lambda d: classified(d, d.randint(1, 4)))
sampler("nll_loss")(lambda d: classified(d, d.randint(1, 2)))
sampler("nll_loss2d")(lambda d: classified(d, 4))


@sampler("cross_entropy_loss")
def cross_entropy(d):
    x, target, *rest = classified(d, d.randint(1, 4))
    return x, d.choice([target, target, x.flip(0).sigmoid()]), *rest, d.choice([0.0, 0.2])


def predicted(d):
    x = d.tensor(d.shape(d.randint(0, 2)), WIDE, special=False)
    return x, *(d.tensor(x.shape, x.dtype, special=False).sigmoid() for _ in range(3))


@sampler("binary_cross_entropy")
def binary_cross_entropy(d):
    x, target, weight, _ = predicted(d)
    return x.sigmoid(), target, *maybe(d, weight), d.randint(0, 2)


@sampler("binary_cross_entropy_with_logits")
def with_logits(d):
    x, target, *weights = predicted(d)
    return x * 9, target, *maybe(d, *weights), d.randint(0, 2)


sampler("kl_div")(lambda d: call(*predicted(d)[:2], d.randint(0, 2), log_target=d.flag()))
sampler("soft_margin_loss")(lambda d: (*predicted(d)[:2], d.randint(0, 2)))


def cell_weights(d, kind, width, has_biases, shown=3):
    gates = 3 * {"lstm": 4, "gru": 3}.get(kind, 1)
    shapes = [[gates, width], [gates, shown], *[[gates]] * (2 * has_biases), *[[shown, 3]] * (shown != 3)]
    return [d.tensor(shape, torch.float32, special=False) / 2 for shape in shapes]


def cell(d, kind):
    batch = d.size()
    x, *state = (d.tensor([batch, width], torch.float32, special=False) for width in (2, 3, 3))
    return x, state if kind == "lstm" else state[0], *cell_weights(d, kind, 2, d.flag())


def recurrence(d, kind):
    batch, layers, directions, has_biases, batch_first = d.size(), d.randint(1, 2), d.randint(1, 2), d.flag(), d.flag()
    shown = d.randint(2, 3) if kind == "lstm" else 3
    x = d.tensor([batch, 3, 2] if batch_first else [3, batch, 2], torch.float32, special=False)
    state = [d.tensor([layers * directions, batch, width], x.dtype, special=False) for width in (shown, 3)]
    widths = [2] * directions + [shown * directions] * (directions * (layers - 1))
    weights = [each for width in widths for each in cell_weights(d, kind, width, has_biases, shown)]
    start = state if kind == "lstm" else state[0]
    return x, start, weights, has_biases, layers, 0.0, False, directions == 2, batch_first


for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    sampler(f"{_kind}_cell")(lambda d, kind=_kind: cell(d, kind))
    sampler(f"{_kind}.input")(lambda d, kind=_kind: recurrence(d, kind))

# Products.


def shaped(d, *terms, dtype=(*WIDE, *INTEGERS)):
    """Tensors of one dtype, whose axes have the same size where they have the same letter."""
    sizes, dtype = {label: d.size() for label in "abcijk"}, d.choice(dtype)
    return [d.tensor([sizes.get(label) or int(label) for label in term], dtype) for term in terms]


def scaled(d, *terms):
    return call(*shaped(d, *terms), beta=d.choice([1, 0, 2]), alpha=d.choice([1, 3]))


sampler("matmul linalg_matmul")(lambda d: shaped(d, d.choice(["j", "ij", "bij", "a1ij"]), d.choice(["j", "jk", "bjk"])))
sampler("mm")(lambda d: shaped(d, "ij", "jk"))
sampler("bmm")(lambda d: shaped(d, "bij", "bjk"))
sampler("mv")(lambda d: shaped(d, "ij", "j"))
sampler("dot")(lambda d: shaped(d, "j", "j"))
sampler("_int_mm")(lambda d: shaped(d, "ij", "jk", dtype=[torch.int8]))
sampler("addmm")(lambda d: scaled(d, d.choice(["ik", "k", ""]), "ij", "jk"))
sampler("baddbmm")(lambda d: scaled(d, d.choice(["bik", "k"]), "bij", "bjk"))
sampler("addbmm")(lambda d: scaled(d, d.choice(["ik", "k"]), "bij", "bjk"))
sampler("addmv")(lambda d: scaled(d, "i", "ij", "j"))
sampler("linear")(lambda d: shaped(d, d.choice(["j", "ij", "bij"]), "kj", "k")[: d.randint(2, 3)])
sampler("bilinear")(lambda d: shaped(d, "abi", "abj", "kij", "k")[: d.randint(3, 4)])
sampler("linalg_cross")(lambda d: call(*shaped(d, "a3b", "13b"), dim=d.choice([1, -2])))
sampler("cross")(lambda d: (*shaped(d, "a3", "a3"), -1))
POWERS = [0.0, 1.0, 2.0, 2.0, 3.0, torch.inf]


def points(d, *terms):
    return [x.nan_to_num(0, 1, -1) for x in shaped(d, *terms, dtype=WIDE)]


sampler("cdist _cdist_forward")(lambda d: (*points(d, d.choice(["i3", "bi3"]), "bj3"), d.choice(POWERS), None))
sampler("pdist _pdist_forward")(lambda d: (*points(d, "4j"), d.choice(POWERS)))


@sampler("einsum")
def einsum(d):
    equation = d.choice(
        ["ij,jk", "bij,bjk->bik", "ii", "iji->j", "...j, jk -> k...", "i,j,k->kji", "...ij,...i", "ij,ij->", "ij,jj->i"]
    )
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    return equation, shaped(d, *(term.replace("...", d.choice(["", "b", "ab"])) for term in terms))


def matrices(d, rows=None, columns=None, like=None):
    rows = rows or d.randint(1, 5)
    batch, dtype = (d.shape(d.randint(0, 2)), WIDE) if like is None else (like.shape[d.randint(0, 1) : -2], like.dtype)
    return d.tensor([*batch, rows, columns or rows], dtype)


def regular(d):
    """Well conditioned, and with its large elements off the diagonal, so that it needs pivoting."""
    a = matrices(d)
    return (a / 4 + 2 * torch.eye(a.shape[-1])).roll(d.randint(0, 2), -2)


def definite(d):
    a = regular(d)
    return a @ a.mT


def factor(d):
    upper = d.flag()
    return torch.linalg.cholesky(definite(d), upper=upper), upper


sampler("linalg_inv inverse linalg_inv_ex linalg_det det linalg_slogdet slogdet logdet")(lambda d: (regular(d),))
sampler("linalg_matrix_exp matrix_exp")(lambda d: (matrices(d) / 2,))
sampler("linalg_cholesky linalg_cholesky_ex")(lambda d: call(definite(d), upper=d.flag()))
sampler("cholesky")(lambda d: (definite(d), d.flag()))
sampler("cholesky_inverse")(factor)
sampler("linalg_qr")(lambda d: (matrices(d, d.randint(1, 4), d.randint(1, 4)), d.choice(["reduced", "complete", "r"])))


def right_side(d, a, left):
    b = matrices(d, a.shape[-1], d.size(), like=a)
    return b if left else b.mT


@sampler("linalg_solve")
def solve(d):
    a, left = regular(d), d.flag()
    return call(a, d.choice([right_side(d, a, left), a[..., 0] + 1]), left=left)


@sampler("linalg_solve_triangular")
def solve_triangular(d):
    a, left = definite(d) / 4, d.flag()
    return call(a, right_side(d, a, left), upper=d.flag(), left=left, unitriangular=d.flag())


@sampler("cholesky_solve")
def cholesky_solve(d):
    a, upper = factor(d)
    return right_side(d, a, True), a, upper


# Fourier transforms.

COMPLEX = (torch.complex64, torch.complex128)
NORMS = [None, "forward", "backward", "ortho"]


def signal(d, dtype=(*WIDE, *COMPLEX, torch.int32)):
    return d.tensor([d.size(), *d.ints(2, 2, 6)], dtype)


def lengths(d):
    return d.choice([None, [d.randint(1, 7), d.choice([-1, 4, 5])]])


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    sampler(f"fft_{_kind}")(lambda d: (signal(d), d.choice([None, 3, 8]), d.choice([1, -1]), d.choice(NORMS)))
    sampler(f"fft_{_kind}2")(lambda d: (signal(d), lengths(d), d.choice([[-2, -1], [2, 1]]), d.choice(NORMS)))
    sampler(f"fft_{_kind}n")(lambda d: (signal(d), lengths(d), d.choice([None, [2, 1]]), d.choice(NORMS)))
sampler("_fft_c2c")(lambda d: (signal(d, COMPLEX), d.choice([[1], [1, 2]]), d.randint(0, 2), d.flag()))
sampler("_fft_r2c")(lambda d: (signal(d, WIDE), d.choice([[1], [1, 2]]), d.randint(0, 2), d.flag()))


@sampler("_fft_c2r")
def to_real(d):
    x = signal(d, COMPLEX)
    return x, d.choice([[2], [1, 2]]), d.randint(0, 2), 2 * x.shape[2] - d.randint(1, 2)


@sampler("stft")
def stft(d):
    x, width = d.tensor([*d.shape(d.randint(0, 1)), d.size(16, 30)], WIDE), d.choice([8, 7, 6])
    window = torch.hamming_window(width, dtype=x.dtype)
    return x, 8, d.choice([None, 3]), width, *maybe(d, window), d.flag(), d.choice([None, False]), d.flag()


@sampler("istft")
def istft(d):
    onesided, width = d.flag(), d.choice([8, 7])
    x = d.tensor([*d.shape(d.randint(0, 1)), 5 if onesided else 8, d.size(3, 6)], COMPLEX)
    window = torch.hamming_window(width, dtype=x.real.dtype)
    return x, 8, d.choice([None, 3]), width, window, d.flag(), d.flag(), onesided, d.choice([None, 5, 40])
