"""ATen's enumerations, which the torch dialect passes as integers."""

from __future__ import annotations

from ..._graph.model import Token
from ..._support.errors import IrrunError

_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))),
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    28: "float8_e8m0fnu",  # From 27 on, torch-mlir's numbers are not PyTorch's.
}
_NAMES = {
    "dtype": _DTYPES,
    "layout": {0: "strided"},
    "memory_format": dict(enumerate(("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"))),
}


def token(kind: str, number: int) -> Token:
    if number not in _NAMES[kind]:
        raise IrrunError(f"It does not support the {kind.replace('_', ' ')} numbered {number}.")
    return Token(kind, _NAMES[kind][number])


def dtype_number(name: str) -> int:
    for number, known in _DTYPES.items():
        if known == name:
            return number
    raise IrrunError(f"The torch dialect has no number for the dtype {name}.")
