"""Between the text of an MLIR type and the graph's types. A builtin scalar, such as `index`, is a tensor of rank 0."""

from __future__ import annotations

import re

from ..._graph.types import Dim, OpaqueType, Quantization, ScalarType, TensorType, TupleType, Type, UnrankedType
from ..._support.limits import MAX_NESTING, MAX_RANK

_WIDTHS = (2, 4, 8, 16, 32, 64)
_SMALL_FLOATS = "8E3M4 8E4M3 8E4M3FN 8E4M3FNUZ 8E4M3B11FNUZ 8E5M2 8E5M2FNUZ 8E8M0FNU 6E2M3FN 6E3M2FN 4E2M1FN"
_SPELLINGS = {
    "bool": "i1",
    **{f"int{width}": f"i{width}" for width in _WIDTHS},
    **{f"uint{width}": f"ui{width}" for width in _WIDTHS},
    **{f"float{width}": f"f{width}" for width in (16, 32, 64)},
    **{f"float{name[0]}_{name[1:].lower()}": f"f{name}" for name in _SMALL_FLOATS.split()},
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
DTYPES = {
    **{text: dtype for dtype, text in _SPELLINGS.items()},
    **{f"si{width}": f"int{width}" for width in _WIDTHS},
    "ui1": "bool",
    "index": "int64",
    "tf32": "float32",
    "!torch.str": "object",
}
_SCALARS = {"!torch.int": ScalarType("int"), "!torch.float": ScalarType("float"), "!torch.bool": ScalarType("bool")}

_TENSOR = re.compile(r"tensor<(\*x|(?:(?:\d{1,19}|\?)x)*+)(.*)>", re.DOTALL)
_TORCH_TENSOR = re.compile(r"(!torch\.v?tensor)(?:<(\*|\[[\d?,]*+\]),(.*)>)?", re.DOTALL)
# What a dispatch reads or writes is taken for the tensor that it holds, and a pointer for the global's.
_BINDING = re.compile(r"(?:!(?:flow|iree_tensor_ext)\.dispatch\.tensor<\w+:|!util\.ptr<)(tensor<.*>)>", re.DOTALL)
_BOUNDS = re.compile(r"#(?:stablehlo|mhlo)\.(?:bounds<|type_extensions<bounds=\[)([\d?,-]*+)")
_QUANTIZED = re.compile(r"!quant\.uniform<([iu])(\d+)(?:<(-?\d+):(-?\d+)>)?:(\w+)(?::(\d+))?,\{?([^{}>]++)\}?>")


def read_type(text: str) -> Type:
    """The type for a text whose aliases are expanded. What is not understood is opaque."""
    try:
        return _read("".join(text.split()), 0) or OpaqueType(text)
    except ValueError:  # A number that is none.
        return OpaqueType(text)


def _read(text: str, depth: int) -> Type | None:
    if text in DTYPES and text != "!torch.str":
        return TensorType(DTYPES[text], ())
    if found := _TENSOR.fullmatch(text):
        return _builtin_tensor(found[1], *_split(found[2]))
    if found := _BINDING.fullmatch(text):
        return _read(found[1], depth + 1) if depth < MAX_NESTING else None
    if found := re.fullmatch(r"!tosa\.shape<(\d{1,2})>", text):
        return TensorType("int64", (int(found[1]),))
    if found := _TORCH_TENSOR.fullmatch(text):
        return _torch_tensor(found[2], found[3])
    if text.startswith("tuple<") and depth < MAX_NESTING:
        items = _split(text[6:-1]) if text != "tuple<>" else []
        return TupleType(tuple(_read(item, depth + 1) or OpaqueType(item) for item in items))
    return _SCALARS.get(text)


def _builtin_tensor(sizes: str, element: str, *encoding: str) -> Type | None:
    dtype, quantization = _element(element)
    if dtype is None:
        return None
    if sizes == "*x":
        return None if quantization else UnrankedType(dtype)
    shape = _shape(sizes.split("x")[:-1])
    if encoding and (found := _BOUNDS.match(encoding[0])):
        bounds = [None if bound in ("?", "-1", "") else int(bound) for bound in found[1].split(",")]
        if len(bounds) == len(shape):
            shape = tuple(Dim(upper=b) if isinstance(n, Dim) else n for n, b in zip(shape, bounds, strict=True))
    return TensorType(dtype, shape, quantization=quantization)


def _torch_tensor(sizes: str | None, rest: str | None) -> Type | None:
    element = _split(rest)[0] if rest else "unk"
    if element not in DTYPES and element != "unk":
        return None
    if sizes in (None, "*") or element == "unk":
        return UnrankedType(DTYPES.get(element))
    assert sizes is not None
    return TensorType(DTYPES[element], _shape(sizes[1:-1].split(",") if sizes != "[]" else []))


def _shape(sizes: list[str]) -> tuple[int | Dim, ...]:
    if len(sizes) > MAX_RANK:
        raise ValueError("too many dimensions")
    return tuple([Dim() if size == "?" else int(size) for size in sizes])


def _element(text: str) -> tuple[str | None, Quantization | None]:
    found = _QUANTIZED.fullmatch(text)
    if found is None:
        return DTYPES.get(text), None
    sign, width, low, high, expressed, axis, parameters = found.groups()
    pairs = [pair.partition(":") for pair in parameters.split(",")]
    if expressed not in DTYPES:
        return None, None
    return DTYPES.get(f"{'ui' if sign == 'u' else 'i'}{width}"), Quantization(
        DTYPES[expressed],
        tuple(float(scale) for scale, _, _ in pairs),
        tuple(int(zero or 0) for _, _, zero in pairs),
        None if axis is None else int(axis),
        None if low is None else (int(low), int(high)),
    )


def _split(text: str) -> list[str]:
    """At the commas outside any bracket."""
    if "," not in text:
        return [text]
    parts, start, depth = [], 0, 0
    for found in re.finditer(r"->|[,<>()\[\]{}]", text):
        if found[0] == "," and not depth:
            parts.append(text[start : found.start()])
            start = found.end()
        elif found[0] not in (",", "->"):
            depth += 1 if found[0] in "<([{" else -1
    return [*parts, text[start:]]


def spell(type: Type, *, torch: bool = False, signed: bool = False) -> str:
    """A type as MLIR writes it.

    With `torch`, tensors are `!torch.vtensor`s. Those, and the attributes that hold them, have `signed` integers.
    """
    if isinstance(type, TupleType):
        return f"tuple<{', '.join(spell(item, torch=torch) for item in type.items)}>"
    if isinstance(type, ScalarType):
        return f"!torch.{type.kind}"
    if isinstance(type, OpaqueType):
        return type.text
    element = _SPELLINGS.get(type.dtype or "", "!torch.str" if type.dtype else "unk")
    if (torch or signed) and (type.dtype or "").startswith("int"):
        element = f"s{element}"
    if isinstance(type, UnrankedType):
        return f"!torch.vtensor<*,{element}>" if torch else f"tensor<*x{element}>"
    sizes = ["?" if isinstance(size, Dim) else str(size) for size in type.shape]
    if torch:
        return f"!torch.vtensor<[{','.join(sizes)}],{element}>"
    if type.quantization:
        element = _spell_quantized(element, type.quantization)
    bounds = [str(size.upper) if isinstance(size, Dim) and size.upper is not None else "?" for size in type.shape]
    encoding = f", #stablehlo.bounds<{', '.join(bounds)}>" if set(bounds) - {"?"} else ""
    return f"tensor<{'x'.join([*sizes, element])}{encoding}>"


def _spell_quantized(storage: str, quantization: Quantization) -> str:
    pairs = zip(quantization.scales, quantization.zero_points, strict=True)
    parameters = ", ".join(f"{scale:.17e}:{zero}" for scale, zero in pairs)
    bounds = "<{}:{}>".format(*quantization.bounds) if quantization.bounds else ""
    head = f"!quant.uniform<{storage.replace('ui', 'u')}{bounds}:{_SPELLINGS[quantization.expressed]}"
    return f"{head}, {parameters}>" if quantization.axis is None else f"{head}:{quantization.axis}, {{{parameters}}}>"
