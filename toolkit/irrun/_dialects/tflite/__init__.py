"""TFLite's built-in ops. The engine runs none of them, but they are drawn, and aligned with their sources."""

from ..._graph.ops import Dialect
from ..vocabulary import spelled

_OPS = spelled(
    "tflite.",
    """
    cond=if while_loop=while size=shape,rank reshape=reshape,squeeze,expand_dims expand=broadcast_to transpose
    slice=slice,strided_slice split=split,split_v,unpack cat=concatenation stack=pack tile flip=reverse_v2
    pad=pad,padv2,mirror_pad where=select,select_v2 gather=gather,gather_nd,embedding_lookup dynamic_update_slice
    pixel_shuffle=depth_to_space pixel_unshuffle=space_to_depth bitcast cast full=fill one_hot arange=range
    neg abs relu clamp=relu6,relu_n1_to_1,relu_0_to_1 maximum minimum amax=reduce_max amin=reduce_min topk=topk_v2
    max_pool=max_pool_2d floor ceil round sign eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal
    argmax=arg_max argmin=arg_min nonzero=where floor_divide=floor_div remainder=floor_mod quantize dequantize
    add sub mul div square sqrt hardswish=hard_swish leaky_relu prelu
    bitwise_and=logical_and bitwise_or=logical_or bitwise_not=logical_not bitwise_xor
    exp log pow rsqrt sin cos tanh atan2 sigmoid=logistic elu gelu softmax log_softmax
    linear=fully_connected matmul=batch_matmul conv=conv_2d,conv_3d,depthwise_conv_2d conv_transpose=transpose_conv
    sum mean cumsum prod=reduce_prod any=reduce_any all=reduce_all avg_pool=average_pool_2d scatter=scatter_nd
    upsample=resize_bilinear upsample_nearest=resize_nearest_neighbor
    """,
)

DIALECT = Dialect(("tflite",), lambda op: _OPS.get(op.lower()))
