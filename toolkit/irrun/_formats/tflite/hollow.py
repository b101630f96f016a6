"""A TFLite model apart from its constants. The writer leaves out the file's metadata."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from ..._graph.program import Program
from ..hollow import Arrays, IrHollow, Tensor
from .writer import encoded, write


class TfliteHollow(IrHollow):
    def __init__(self, program: Program, source: Any) -> None:
        self._source = source
        arrays = {value.name: program.constants[value.name] for value in program.entry.captures}
        self._strings = {name: each for name, each in arrays.items() if each.dtype == object}
        self._arrays = {name: each for name, each in arrays.items() if name not in self._strings}
        super().__init__(
            program, [Tensor(name, _stored(each), spelling="bytes") for name, each in self._arrays.items()]
        )
        if self._strings:
            self.remains = "the strings among the model's constants"

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        numbers = {name: number for number, name in enumerate(self._arrays)}
        contents = {name: arrays[at].tobytes() for name, at in numbers.items() if at in arrays}
        data, spans = write(self.program, self._source, contents)
        pieces, done = list[bytes | int](), 0
        for start, end, name in spans:
            if name in numbers and numbers[name] in holes:
                pieces += [data[done:start], numbers[name]]
                done = end
        return [*pieces, data[done:]]


def _stored(array: np.ndarray) -> np.ndarray:
    """As it is, or its bytes if several elements share one."""
    packed = encoded(array) if array.dtype.kind == "V" else b""
    return np.frombuffer(packed, np.uint8) if 0 < len(packed) < array.nbytes else array
