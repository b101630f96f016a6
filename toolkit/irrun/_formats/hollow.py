"""A program taken apart into its tensors and the rest, so that it can be written with other values in them.

The rest has no directories, comments or metadata. `docs/stored-formats.md` specifies the file of real constants.
"""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.types import flattened, map_tensors
from .._support.errors import IrrunError
from .._support.redact import without_directories, without_notes
from .confined import inside
from .entries import reread
from .jit.call import call_of
from .npz import read_npz

if TYPE_CHECKING:
    from .base import BaseFormat

Arrays = Mapping[int, np.ndarray]  # New values for some of the tensors, by their numbers.

CONSTANTS = "constants.npz"
VERSION = 2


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


Span = tuple[int, int, Tensor]  # Where a constant starts and ends in a text.


class Hollow(ABC):
    """A program taken apart into its tensors and the rest.

    `tensors` has the constants, and then the inputs. `remains` says what of the user's could not be taken out.
    """

    tensors: list[Tensor]
    remains = ""

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def filled(self, arrays: Arrays) -> Program:
        """The program and its inputs, with these values in its tensors."""


class IrHollow(Hollow):
    """A hollow program that is a file. A subclass finds the constants, and writes the file.

    `data_files` names the file of each constant that the program's own refers to, and does not hold.
    """

    data_files: Mapping[int, str] = MappingProxyType({})

    def __init__(self, program: Program, constants: list[Tensor]) -> None:
        super().__init__(program)
        if (call := call_of(program)) and call.callbacks and call.callbacks.needed_by(program):
            self.remains = "the function's Python callbacks, pickled with their paths and the data that they use"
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
        return replace(derive(self._read(arrays), args=args), inputs_generated=self.program.inputs_generated)

    def _read(self, arrays: Arrays) -> Program:
        (data,) = self.pieces(arrays)
        assert isinstance(data, bytes)
        return reread(self.program, data)


class TextHollow(IrHollow):
    """A text with the place of each constant in it. A subclass finds those, and spells new values."""

    def __init__(self, program: Program, text: str, spans: list[Span]) -> None:
        super().__init__(program, [tensor for _, _, tensor in spans])
        self._text, self._spans = text, spans

    @abstractmethod
    def spell(self, tensor: Tensor, array: np.ndarray) -> str:
        """The text for other values of one of the constants."""

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        parts, done = list[Any](), 0
        for number, (start, end, tensor) in enumerate(self._spans):
            if number in arrays:
                own = number if number in holes else self.spell(tensor, arrays[number])
                parts += [self._text[done:start], own]
                done = end
        runs = itertools.groupby([*parts, self._text[done:]], type)
        pieces: list[bytes | int] = []
        for kind, run in runs:
            pieces += ["".join(run).encode()] if kind is str else list(map(int, run))
        return pieces


class Opaque(IrHollow):
    """A file that irrun cannot read back, and so cannot write with other constants."""

    remains = "the program's file as it was given, with its constants and metadata"

    def __init__(self, program: Program) -> None:
        super().__init__(program, [])

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        return [format_of(self.program).for_compiler(self.program)]

    def _read(self, arrays: Arrays) -> Program:
        return self.program


def without(pattern: str, string: str, text: str) -> str:
    """The text less what matches `pattern` outside strings, which match `string`."""
    return re.sub(rf"({string})|{pattern}", lambda found: found[1] or "", text)


def cleaned(text: str, string: str) -> str:
    """The text without notes, empty lines, or directories in its strings."""

    def redacted(found: re.Match[str]) -> str:
        return without_directories(found[0]) if "/" in found[0] or ":\\" in found[0] else found[0]

    text = without_notes(re.sub(string, redacted, text))
    return "".join(f"{line.rstrip()}\n" for line in text.split("\n") if line.strip())


def hollow(program: Program, *, clean: bool = True) -> Hollow:
    """The program taken apart into its tensors and the rest. Unless `clean`, IR keeps its comments and metadata."""
    return cast("BaseFormat", format_of(program)).hollow(program, clean=clean)


def with_real_constants(program: Program, folder: Path) -> Program:
    """The program of a saved culprit, with the real values that its folder holds in place of their stand-ins."""
    path = folder / CONSTANTS
    members = read_npz(inside(folder, CONSTANTS), raw=True) if path.exists() and (folder / "repro.py").exists() else ()
    if not isinstance(members, dict) or "version" not in members:  # Version 1 only repeats what the program has.
        return program
    parts, arrays = hollow(program, clean=False), {}
    try:
        if (version := int(members["version"])) > VERSION:
            raise ValueError(f"it has format version {version}; this irrun reads up to {VERSION}. Upgrade it")
        for number in (int(name.removeprefix("real_")) for name in members if name.startswith("real_")):
            tensor = [each for each in parts.tensors if not each.is_input][number]
            array = arrays[number] = np.array(tensor.array, order="C")
            real = members[f"real_{number}"].reshape(-1).view(array.dtype)
            array.reshape(-1)[members.get(f"at_{number}", slice(None))] = real
    except (ValueError, TypeError, IndexError) as error:
        raise IrrunError(f"Cannot load {path}: it does not fit the program beside it: {error}.") from error
    real = parts.filled(arrays)
    return derive(program, entry=real.entry, constants=real.constants, format=format_of(real))
