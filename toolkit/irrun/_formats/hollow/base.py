"""What the hollow programs of all formats have in common."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._graph.program import Program
from ..._graph.types import flattened
from .. import entries, parts
from ..inputs import arguments_of

Arrays = Mapping[int, np.ndarray]  # New values for some of the tensors, by their numbers.


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input or a constant. For PyTorch's views `array` is their flat storage, of which they show `visible`.

    `spelling` is how IR holds a constant: "bytes", ONNX's "floats", MLIR's "dense" or "blob", or an HLO "literal".
    """

    name: str
    array: np.ndarray
    is_input: bool = False
    visible: np.ndarray | None = None
    spelling: str = ""


class Hollow(ABC):
    """`tensors` has the constants, and then the inputs. `remains` says what of the user's could not be taken out."""

    tensors: list[Tensor]
    remains = ""

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def filled(self, arrays: Arrays) -> Program:
        """The program, with its inputs."""


class IrHollow(Hollow):
    """A subclass finds the constants, and writes the file."""

    def __init__(self, program: Program, constants: list[Tensor]) -> None:
        super().__init__(program)
        self._args, self.first_input = arguments_of(program), len(constants)
        given = zip(program.entry.inputs, self._args, strict=True)
        leaves = ((value.name, leaf) for value, content in given for leaf in flattened([content]))
        self.tensors = constants + [Tensor(name, leaf, True) for name, leaf in leaves if isinstance(leaf, np.ndarray)]

    @abstractmethod
    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        """The file, with their numbers in place of the values of the constants in `holes`."""

    def filled(self, arrays: Arrays) -> Program:
        numbers = itertools.count(self.first_input)
        args = map_tensors(self._args, lambda array: arrays.get(next(numbers), array))
        return replace(self._read(arrays), _args=args, inputs_generated=self.program.inputs_generated)

    def _read(self, arrays: Arrays) -> Program:
        (data,) = self.pieces(arrays)
        assert isinstance(data, bytes)
        found, name = parts.of_bytes(data), self.program.entry.name.partition("~")[0]
        return entries.choose(found, name if len(found[0].read().entries) > 1 else None)


class Opaque(IrHollow):
    """A file that irrun cannot read back, and so cannot write with other constants."""

    remains = "the program's file as it was given, with its constants and metadata"

    def __init__(self, program: Program) -> None:
        super().__init__(program, [])

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        return [self.program._format.for_compiler(self.program)]

    def _read(self, arrays: Arrays) -> Program:
        return self.program


def map_tensors(value: Any, change: Callable[[np.ndarray], Any]) -> Any:
    """Inside tuples and sequences too, in order."""
    if isinstance(value, tuple | list):
        return type(value)(map_tensors(item, change) for item in value)
    return change(value) if isinstance(value, np.ndarray) else value
