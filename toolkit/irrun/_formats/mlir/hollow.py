"""MLIR apart from the values of its constants."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..._graph.program import Program, format_of
from ..._graph.types import TensorType, dtype_named
from ..._support.redact import without_locations
from ..hollow import Span, Tensor, TextHollow, cleaned, without
from . import elements
from .scanner import STRING
from .types import read_type

_TYPE = r"(?:tensor|vector|memref)(<[^<>]*+(?:<[^<>]*+>[^<>]*+)*+>)"
_DENSE = re.compile(
    rf"(?P<key>[\w$.-]++|{STRING})\s*+:\s*+\"0x[0-9A-Fa-f]{{8}}(?P<blob>[0-9A-Fa-f]*+)\"|{STRING}"
    rf"|\b(?P<kind>dense|sparse)<(?P<body>(?:{STRING}|[^<>\"]++)*+)>(?:\s*+:\s*+{_TYPE})?"
)
_RESOURCE = re.compile(rf"dense_resource<([^<>]++)>\s*+:\s*+{_TYPE}")
_GLOBAL_TYPE = re.compile(rf"{_TYPE}\s*+=\s*+\Z")
_NAME = re.compile(r"[%@][\w$.-]++")


class MlirHollow(TextHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        text = format_of(program).for_compiler(program).decode()
        if clean:
            text = cleaned(without_locations(without(r"//[^\n]*+", STRING, text)), STRING)
        super().__init__(program, text, list(self._constants(text)))

    def spell(self, tensor: Tensor, array: np.ndarray) -> str:
        return array.tobytes().hex().upper() if tensor.spelling == "blob" else elements.to_literal(array)

    def _constants(self, text: str) -> Iterator[Span]:
        resources = {key.strip('" '): type for key, type in _RESOURCE.findall(text)}
        for found in _DENSE.finditer(text):
            if found["key"]:
                data, key = bytes.fromhex(found["blob"]), found["key"].strip('"')
                array = _decoded(partial(elements.from_bytes, data), resources.get(key))
                if array is None or array.nbytes != len(data):
                    array = np.frombuffer(data, np.uint8)
                yield *found.span("blob"), Tensor(key, array, spelling="blob")
            elif found["kind"]:
                start = found.start()
                line = text[max(start - 400, 0) : start].rpartition("\n")[2]
                type = found[5] or ((own := _GLOBAL_TYPE.search(line)) and own[1])
                array = _decoded(partial(elements.from_literal, found["body"]), type)
                if array is not None and found["kind"] == "dense":
                    name = _NAME.search(line)
                    yield *found.span("body"), Tensor(name[0] if name else "a constant", array, spelling="dense")
                elif re.search(r'[,"]', found["body"]):
                    self.remains = "the constants that are sparse, strings, or of a type that irrun cannot read"


def _decoded(decode: Callable[..., np.ndarray], shape: str | None) -> np.ndarray | None:
    type = read_type(f"tensor{shape}") if shape else None
    if isinstance(type, TensorType) and not type.is_dynamic and type.dtype != "object":
        with contextlib.suppress(ValueError, IndexError, OverflowError):
            return decode(dtype_named(type.dtype), type.shape)
    return None
