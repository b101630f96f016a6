"""The canonical ops. A dialect's table gives its own names for them, so no two dialects can disagree about an op.

A canonical name is ATen's wherever ATen has the op.
"""

from __future__ import annotations

from typing import Any

from .._graph.ops import Family, OpInfo

OPS: dict[str, OpInfo] = {}


def spelled(prefix: str, table: str) -> dict[str, OpInfo]:
    """Read a dialect's table. A word is `canonical=Own,Other`, or a name that is the canonical one as it stands."""
    rows = (word.partition("=") for word in table.split())
    return {prefix + own: OPS[name] for name, _, owns in rows for own in (owns or name).split(",")}


def _ops(family: Family, names: str, **traits: Any) -> None:
    traits.setdefault("mixes", family in ("product", "sum", "norm"))
    for name in names.split():
        assert name not in OPS, name
        OPS[name] = OpInfo(name, family, **traits)


# Structure
_ops("exact", "tuple list optional", structure="packs", moves_data=True)
_ops("exact", "get_tuple_element unpack", structure="unpacks", moves_data=True)
_ops("exact", "annotation", structure="annotates")
_ops("exact", "size", structure="measures", reads=0)
_ops("exact", "call", structure="call")
_ops("exact", "cond", structure="branch")
_ops("exact", "while_loop for_loop", structure="loop")
_ops("other", "scan", structure="loop")
_ops("exact", "mode_block", structure="block")
_ops("other", "block", structure="block")
_ops("other", "map elementwise_scan", structure="combines")
_ops("other", "structured", structure="combines", mixes=True, selects=True)
_ops("exact", "combining_pad", structure="combines", moves_data=True)
_ops("other", "custom_call collective_reduce", structure="combines", mixes=True)
_ops("other", "callback", mixes=True, tied_to_type=True)
_ops("other", "inner_function check check_type token collective transfer shape_arithmetic")

# Moving data
_ops("exact", "reshape expand", moves_data=True, reads=1)
_ops(
    "exact",
    """identity constant transpose slice split cat stack tile repeat_interleave flip roll tril triu trilu pad diagonal
    unfold as_strided slice_scatter where fill masked_scatter pixel_shuffle pixel_unshuffle channel_shuffle im2col
    diag_embed block_diag meshgrid sequence_op""",
    moves_data=True,
)
_ops("exact", "gather dynamic_slice dynamic_update_slice index_fill index_copy", moves_data=True, takes_indices=True)
_ops("exact", "masked_select", moves_data=True, sized_by_data=True)
_ops("exact", "bitcast relayout", moves_data=True, tied_to_type=True)
_ops("exact", "upsample_nearest")
_ops("casts", "cast", reads=1)
_ops("casts", "copy")

# Making tensors
_ops("exact", "full eye")
_ops("exact", "full_like", reads=0, selects=True)
_ops("exact", "zero", selects=True)
_ops("exact", "one_hot", takes_indices=True)
_ops("arithmetic", "arange linspace")
_ops("other", "empty logspace window tril_indices combinations affine_grid_generator")
_ops("other", "empty_like rand_like", reads=0, selects=True)
_ops("other", "rand multinomial random_dropout")
_ops("other", "rng rng_bit_generator", tied_to_type=True)
_ops("exact", "dropout")

# Choosing
_ops("exact", "neg abs real imag complex conj")
_ops("exact", "relu clamp", selects=True)
_ops("exact", "minimum", selects=True, commutes=True)
_ops("exact", "maximum", selects=True, commutes=True, takes_masks=True)
_ops("exact", "amax aminmax", selects=True, mixes=True, takes_masks=True)
_ops("exact", "amin", selects=True, mixes=True)
_ops("exact", "max_pool topk cummax", selects=True, mixes=True, takes_masks=True, minds_ties=True)
_ops("exact", "sort", structure="combines", selects=True, takes_masks=True, minds_ties=True)
_ops("exact", "cummin", selects=True, mixes=True, minds_ties=True)
_ops("exact", "kthvalue median mode", minds_ties=True)
_ops("exact", "max_unpool", mixes=True, takes_indices=True)
_ops("other", "nan_to_num", selects=True)
_ops("other", "approx_topk", structure="combines", selects=True, mixes=True, takes_masks=True, minds_ties=True)
_ops("other", "unique", sized_by_data=True, minds_ties=True)
_ops("other", "non_max_suppression", sized_by_data=True)
_ops("other", "bincount", sized_by_data=True, takes_indices=True)

# Jumping
_ops("steps", "floor ceil round trunc sign signbit heaviside frac threshold hardshrink bucketize searchsorted")
_ops("steps", "compare lt le gt ge isclose")
_ops("steps", "eq ne", commutes=True)
_ops("steps", "argmax argsort hardmax", takes_masks=True, selects=True, minds_ties=True)
_ops("steps", "argmin", minds_ties=True)
_ops("steps", "nonzero", sized_by_data=True)
_ops("steps", "reduce_precision", tied_to_type=True)
_ops("divides", "floor_divide remainder histc")
_ops("divides", "quantize quantized_arithmetic", quantizes=True, tied_to_type=True)
_ops(
    "divides",
    "quantized_product quantized_pool quantized_softmax quantized_cat quantized_rnn",
    quantizes=True,
    tied_to_type=True,
    mixes=True,
)
_ops("divides", "choose_qparams", tied_to_type=True, mixes=True)

# Arithmetic
_ops("arithmetic", "add mul", commutes=True)
_ops("arithmetic", "sub square addcmul addcdiv lerp hardsigmoid hardswish")
_ops("arithmetic", "leaky_relu prelu rrelu", selects=True)
_ops("arithmetic", "div reciprocal sqrt", approximates=True)
_ops("arithmetic", "dequantize", quantizes=True, tied_to_type=True)
_ops("other", "bitwise_and bitwise_or bitwise_xor", commutes=True)
_ops("other", "bitwise_not shift popcnt count_leading_zeros mulhi gcd lcm isnan isinf isfinite isreal isin item")
_ops("other", "angle copysign deg2rad rad2deg frexp hypot polar softshrink rotary_embedding")
_ops("other", "nextafter", tied_to_type=True)

# Functions
_ops("function", "log log2 log10 log1p expm1 pow rsqrt cbrt tan sinh cosh asin acos atan asinh acosh atanh atan2")
_ops("function", "softsign")
_ops("function", "exp exp2", takes_masks=True)
_ops("function", "tanh sin cos erf erfc sigmoid silu glu", saturates=True)
_ops("function", "elu selu celu gelu softplus mish log_sigmoid", saturates=True, cancels=True)
_ops("other", "ndtr", saturates=True)
_ops("other", "logaddexp", saturates=True, takes_masks=True)
_ops("other", "fused_gelu", saturates=True, cancels=True)
_ops("other", "logit lgamma digamma polygamma erfinv ndtri zeta xlogy entr erfcx igamma sinc i0 bessel polynomial")

# Products
_ops("product", "linear matmul baddbmm conv conv_transpose einsum")
_ops("other", "bilinear kron cross multi_dot ragged_dot deform_conv conv_tbc", mixes=True)
_ops("other", "integer_product fused_matmul causal_conv", mixes=True)
_ops("other", "matmul_nbits", mixes=True, quantizes=True)
_ops("other", "quantized_gather quantized_layer_norm", mixes=True, quantizes=True, takes_indices=True)
_ops("other", "quantized_attention", mixes=True, quantizes=True, saturates=True)
_ops("other", "fused_product rnn", mixes=True, saturates=True)

# Sums
_ops("sum", "sum elementwise_sum cumsum reduce_norm avg_pool adaptive_avg_pool trace col2im")
_ops("sum", "nansum nanmean", selects=True)
_ops("sum", "mean elementwise_mean", approximates=True)
_ops("sum", "reduce reduce_window", structure="combines")
_ops("sum", "scatter", structure="combines", takes_indices=True)
_ops("sum", "select_and_scatter", structure="combines", minds_ties=True)
_ops("sum", "index_put index_add scatter_reduce embedding_bag", takes_indices=True)
_ops("other", "prod cumprod all any count_nonzero reduce_log_sum lp_pool fft", mixes=True)
_ops("other", "embedding_renorm index_reduce", mixes=True, takes_indices=True)
_ops("other", "logcumsumexp", mixes=True, takes_masks=True)
_ops("other", "upsample grid_sampler roi_align")

# Norms, softmax and losses
_ops("norm", "layer_norm rms_norm group_norm batch_norm batch_norm_training instance_norm var norm")
_ops("norm", "logsumexp", takes_masks=True)
_ops("norm", "softmax attention", saturates=True, takes_masks=True)
_ops("norm", "flex_attention", structure="block", saturates=True, takes_masks=True)
_ops("norm", "log_softmax", saturates=True, cancels=True, takes_masks=True)
_ops("other", "normalize distance", mixes=True)
_ops("other", "loss", mixes=True, saturates=True)
_ops("other", "nll_loss", mixes=True, saturates=True, takes_indices=True)
_ops("other", "cross_entropy", mixes=True, saturates=True, takes_masks=True, takes_indices=True)

# Gradients. That of a view is a `slice_scatter`, and that of a gather a `scatter_reduce` or an `index_add`.
_ops("steps", "threshold_backward", carries_gradient=True, selects=True)
_ops("arithmetic", "piecewise_backward", carries_gradient=True, selects=True)
_ops("arithmetic", "dropout_backward", carries_gradient=True)
_ops("function", "activation_backward", carries_gradient=True, saturates=True)
_ops("other", "loss_backward", carries_gradient=True)
_ops("arithmetic", "nll_loss_backward", carries_gradient=True, mixes=True, takes_indices=True)
_ops("product", "convolution_backward", carries_gradient=True)
_ops("sum", "pool_backward window_backward", carries_gradient=True)
_ops("sum", "embedding_backward", carries_gradient=True, takes_indices=True)
_ops("other", "upsample_backward", carries_gradient=True, mixes=True)
_ops("norm", "norm_backward", carries_gradient=True)
_ops("norm", "softmax_backward attention_backward", carries_gradient=True, saturates=True, takes_masks=True)

# Optimizers
_ops("exact", "foreach_select", selects=True)
_ops("steps", "foreach_step")
_ops("arithmetic", "foreach_arithmetic", approximates=True)
_ops("function", "foreach_function")
_ops("norm", "foreach_norm")
_ops("other", "optimizer_step")

# Linear algebra
_ops("other", "cholesky solve inverse det logdet factorize matrix_power", mixes=True, solves=True)
_ops("other", "matrix_exp matrix_rank householder_product", mixes=True)
