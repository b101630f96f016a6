"""What TOSA's ops are."""

from ..vocabulary import spelled

_TOSA = """
    constant=const,const_shape identity reshape transpose slice cat=concat pad flip=reverse tile gather where=select
    index_put=scatter cast quantized_arithmetic=rescale,table,apply_scale cond=cond_if while_loop upsample=resize
    add sub mul neg=negate abs maximum minimum clamp reciprocal floor_divide=intdiv,int_div ceil floor
    eq=equal gt=greater ge=greater_equal count_leading_zeros=clz
    bitwise_and=bitwise_and,logical_and bitwise_or=bitwise_or,logical_or bitwise_xor=bitwise_xor,logical_xor
    bitwise_not=bitwise_not,logical_not shift=logical_left_shift,logical_right_shift,arithmetic_right_shift
    exp log pow rsqrt sin cos tanh erf sigmoid
    matmul linear=fully_connected conv=conv2d,conv3d,depthwise_conv2d conv_transpose=transpose_conv2d fft=fft2d,rfft2d
    avg_pool=avg_pool2d amax=max_pool2d,reduce_max amin=reduce_min sum=reduce_sum prod=reduce_product,reduce_prod
    all=reduce_all any=reduce_any argmax
"""

OPS = spelled("tosa.", _TOSA)
