"""HLO's shapes: `f32[2,<=4]{1,0:T(8,128)}`, `token[]`, and tuples of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..._graph.types import Dim, OpaqueType, TensorType, TupleType, Type
from ..._support.errors import IrrunError
from ..._support.limits import MAX_RANK

_SMALL_FLOATS = {
    4: ("e2m1fn",),
    6: ("e2m3fn", "e3m2fn"),
    8: ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"),
}
DTYPES = {
    "pred": "bool",
    **{f"s{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"f{bits}{kind}": f"float{bits}_{kind}" for bits, kinds in _SMALL_FLOATS.items() for kind in kinds},
    "bf16": "bfloat16",
    "c64": "complex64",
    "c128": "complex128",
}
TOKEN = OpaqueType("token[]")
# A layout is told from a computation's body, or from a literal, by touching the bracket and starting with a number.
ARRAY = re.compile(r"([a-z]\w*+)\[([^\[\]\n]*+)\](?:\{(?=[ ]*+[\d:}])([\d, ]*+)(:[^{}\n]*+)?\})?")
_SIZE = re.compile(r"\s*(?:(<=\s*)?([0-9]{1,18})|\?)\s*")
_OTHER_ELEMENTS = re.compile(r"token|opaque|[su]1|f[468]e\w+")
_SPELLINGS = {dtype: spelling for spelling, dtype in DTYPES.items()}


@dataclass(frozen=True, slots=True)
class Shape:
    """A type, the way that the file spells it, and what a type does not hold: its tiles, and its items' shapes."""

    type: Type
    text: str
    tiles: tuple[tuple[int, ...], ...] = ()
    items: tuple[Shape, ...] = ()


@lru_cache(maxsize=4096)
def array_shape(text: str) -> Shape:
    """Parse a shape such as `f32[2,3]{1,0}`. Raises `ValueError`, with a sentence for the user."""
    match = ARRAY.fullmatch(text)
    assert match
    element, sizes, order, details = match.groups()
    if element not in DTYPES:
        if not _OTHER_ELEMENTS.fullmatch(element):
            raise ValueError(f"{element} is not an element type")
        return Shape(OpaqueType(f"{element}[{sizes}]"), text)
    if sizes.count(",") >= MAX_RANK:
        raise ValueError(f"a shape may have at most {MAX_RANK} dimensions")
    shape = tuple(map(_size, sizes.split(","))) if sizes.strip() else ()
    layout = tuple(map(int, re.findall(r"\d{1,9}", order or "")))[::-1]
    if layout and sorted(layout) != list(range(len(shape))):
        raise ValueError("the layout must list each dimension once")
    tiling = re.search(r"T((?:\([\d,* ]*+\))++)", details or "")
    tiles = tuple(
        tuple(-1 if size == "*" else int(size) for size in re.findall(r"\d{1,18}|\*", tile))
        for tile in (tiling[1].split(")")[:-1] if tiling else ())
    )
    return Shape(TensorType(DTYPES[element], shape, None if layout == tuple(sorted(layout)) else layout), text, tiles)


def _size(text: str) -> int | Dim:
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError("expected sizes such as 3, <=3 or ?")
    return Dim() if match[2] is None else Dim(upper=int(match[2])) if match[1] else int(match[2])


def spell(type: Type) -> str:
    if isinstance(type, TupleType):
        return f"({', '.join(map(spell, type.items))})"
    if isinstance(type, OpaqueType):
        return TOKEN.text if type.text == "None" else type.text
    if not isinstance(type, TensorType) or type.dtype not in _SPELLINGS:
        raise IrrunError(f"HLO has no shape for {type}.")
    sizes = (size if isinstance(size, int) else Dim(upper=size.upper) for size in type.shape)
    order = ",".join(map(str, reversed(type.layout or range(len(type.shape)))))
    return f"{_SPELLINGS[type.dtype]}[{','.join(map(str, sizes))}]" + (f"{{{order}}}" if order else "")


def leaves(type: Type, index: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Type]]:
    """What nested tuples hold, each with the indices that lead to it."""
    if isinstance(type, TupleType):
        for position, item in enumerate(type.items):
            yield from leaves(item, (*index, position))
    else:
        yield index, type


def extents(type: TensorType) -> tuple[int | None, ...]:
    """The sizes, with a bounded one at its bound."""
    return tuple(size.upper if isinstance(size, Dim) else size for size in type.shape)


def same_sizes(a: TensorType, b: TensorType) -> bool:
    """Whether sizes agree as XLA has it: a bounded one goes by its bound, and an unbounded one fits any."""
    return a.shape == b.shape or (
        len(a.shape) == len(b.shape)
        and all(x == y or x is None or y is None for x, y in zip(extents(a), extents(b), strict=True))
    )


def compatible(a: Type, b: Type) -> bool:
    """Whether nothing that is known of two types tells them apart, layouts aside."""
    if a is b:
        return True
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return a.dtype == b.dtype and same_sizes(a, b)
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.items) == len(b.items) and all(map(compatible, a.items, b.items))
    return a == b or not all(isinstance(each, TensorType | TupleType | OpaqueType) for each in (a, b))
