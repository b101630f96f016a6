"""What the ops of linalg are, and those of the dialects that come with it."""

from __future__ import annotations

import re

from ..._graph.ops import OpInfo
from ..vocabulary import OPS as CANONICAL
from ..vocabulary import spelled

_LINALG = """
    structured=generic map reduce fill transpose expand=broadcast cast=copy relayout=pack,unpack softmax
    matmul=matmul,batch_matmul,matvec,vecmat,dot,batch_matvec,batch_vecmat,batch_reduce_matmul,mmt4d,batch_mmt4d
    matmul=matmul_transpose_a,matmul_transpose_b,batch_matmul_transpose_a,batch_matmul_transpose_b einsum=contract
    integer_product=quantized_matmul,quantized_batch_matmul arange=index
    add sub mul div maximum=max minimum=min pow=powf where=select exp log abs ceil floor neg=negf reciprocal round
    sqrt rsqrt square tanh erf matmul=batch_dot div=div_unsigned maximum=max_signed,max_unsigned
    minimum=min_signed,min_unsigned structured=elementwise,elemwise_unary,elemwise_binary,windowed
"""
_TENSOR = """
    size=dim,rank identity=cast gather=extract stack=from_elements dynamic_update_slice=insert,insert_slice
    dynamic_slice=extract_slice empty reshape=expand_shape,collapse_shape,reshape cat=concat expand=splat bitcast
    combining_pad=pad map=generate relayout=pack,unpack
"""
_ARITH = """
    constant add=addf,addi sub=subf,subi mul=mulf,muli div=divf,divsi,divui remainder=remf,remsi,remui neg=negf
    maximum=maximumf,maxnumf,maxsi,maxui minimum=minimumf,minnumf,minsi,minui compare=cmpi,cmpf where=select
    bitwise_and=andi bitwise_or=ori bitwise_xor=xori shift=shli,shrsi,shrui bitcast mulhi=mulsi_extended,mului_extended
    add=addui_extended floor_divide=floordivsi,ceildivsi,ceildivui
    cast=extf,extsi,extui,truncf,trunci,fptosi,fptoui,sitofp,uitofp,index_cast,index_castui
"""
_MATH = """
    abs=absf,absi ceil floor round=round,roundeven trunc copysign clamp=clampf addcmul=fma sqrt rsqrt cbrt
    exp exp2 expm1 log log2 log10 log1p pow=powf,fpowi,ipowi sin cos tan sinh cosh tanh asin acos atan atan2
    asinh acosh atanh erf erfc popcnt=ctpop count_leading_zeros=ctlz,cttz isnan isinf isfinite=isfinite,isnormal
"""
_COMPLEX = """
    complex=create real=re imag=im add sub mul div neg abs conj exp log sqrt pow sin cos tanh eq ne=neq angle
    expm1 log1p rsqrt tan atan2 sign constant
"""

_OPS = {
    **spelled("linalg.", _LINALG),
    **spelled("tensor.", _TENSOR),
    **spelled("arith.", _ARITH),
    **spelled("math.", _MATH),
    **spelled("complex.", _COMPLEX),
    **spelled("scf.", "cond=if for_loop=for while_loop=while block=execute_region"),
    **spelled("cf.", "while_loop=br,cond_br,return check=assert"),
    **spelled("affine.", "shape_arithmetic=apply,min,max,linearize_index,delinearize_index"),
}
# The name of such an op spells the layouts of its operands.
WINDOWED = re.compile(
    r"linalg\.(?:(?P<depthwise>depthwise_)?conv_(?P<rank>[123])d(?:_(?P<input>n[a-z]+)_(?P<filter>[a-z]+))?(?P<q>_q)?"
    r"|pooling_(?P<pooled>n[a-z]+)_(?P<combiner>sum|max|min)(?P<unsigned>_unsigned)?)"
)


def info(op: str) -> OpInfo | None:
    if found := WINDOWED.fullmatch(op):
        return CANONICAL[{"sum": "avg_pool", "max": "amax", "min": "amin"}.get(found["combiner"], "conv")]
    return _OPS.get(op)
