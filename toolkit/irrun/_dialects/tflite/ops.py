"""What TFLite's built-in ops are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._graph.ops import OpInfo
from ..vocabulary import spelled

if TYPE_CHECKING:
    from ..._graph.model import Node

_OPS = spelled(
    "tflite.",
    """
    call=call,stablehlo_composite cond=if while_loop=while size=shape,rank
    reshape=reshape,squeeze,expand_dims expand=broadcast_to transpose
    slice=slice,strided_slice split=split,split_v,unpack cat=concatenation stack=pack tile flip=reverse_v2
    pad=pad,padv2,mirror_pad where=select,select_v2 gather=gather,gather_nd,embedding_lookup dynamic_update_slice
    pixel_shuffle=depth_to_space pixel_unshuffle=space_to_depth bitcast cast full=fill one_hot arange=range
    neg abs relu clamp=relu6,relu_n1_to_1,relu_0_to_1 maximum minimum amax=reduce_max amin=reduce_min topk=topk_v2
    max_pool=max_pool_2d floor ceil round sign eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal
    argmax=arg_max argmin=arg_min nonzero=where floor_divide=floor_div remainder=floor_mod quantize dequantize
    add=add,stablehlo_add sub mul=mul,stablehlo_multiply div square=square,squared_difference sqrt
    hardswish=hard_swish leaky_relu prelu
    bitwise_and=logical_and bitwise_or=logical_or bitwise_not=logical_not bitwise_xor
    exp log pow rsqrt sin cos tanh atan2 sigmoid=logistic elu gelu softmax log_softmax
    linear=fully_connected matmul=batch_matmul conv=conv_2d,conv_3d,depthwise_conv_2d conv_transpose=transpose_conv
    sum mean cumsum prod=reduce_prod any=reduce_any all=reduce_all avg_pool=average_pool_2d scatter=scatter_nd
    upsample=resize_bilinear upsample_nearest=resize_nearest_neighbor full_like=zeros_like elementwise_sum=add_n
    normalize=l2_normalization,local_response_normalization shift=right_shift reduce_window=stablehlo_reduce_window
    real imag abs=complex_abs bitwise_and=stablehlo_and maximum=stablehlo_maximum minimum=stablehlo_minimum
    shape_arithmetic=broadcast_args
    scatter=stablehlo_scatter gather=stablehlo_gather pad=stablehlo_pad relayout=space_to_batch_nd,batch_to_space_nd
    """,
)

# They move data too, but bring each operand to the scale of their result, or pad with a real zero.
_RESCALING = ("cat", "pad", "relayout", "where", "dynamic_update_slice")


def info(op: str) -> OpInfo | None:
    return _OPS.get(op.lower())


def keeps_integers(node: Node) -> bool:
    """Whether it hands stored integers on, whatever scales the file gives them. A lookup may give floats."""
    op = info(node.op)
    moves = op is not None and op.moves_data and op.name not in _RESCALING
    ends = {getattr(value.type, "dtype", None) for value in (*node.inputs[:1], *node.outputs[:1])}
    is_lookup = node.op == "tflite.EMBEDDING_LOOKUP" or (node.op == "tflite.GATHER" and len(ends) > 1)
    return bool(node.regions) or (moves and not is_lookup)
