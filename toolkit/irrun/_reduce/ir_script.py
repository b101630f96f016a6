"""`repro.py` for a compiler's IR. It holds the IR, the inputs, and for a mismatch the values that the engine gave."""

from __future__ import annotations

import base64
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backends.command import SUFFIXES
from .._backends.outcome import Outcome
from .._backends.payload import flat_inputs
from .._backends.spec import Backend
from .._files import replacing
from .._formats.aten.source import comment, literal
from .._formats.inputs import arguments_of
from .._formats.npz import write_npz
from .._graph.program import Program
from .._graph.types import leaves
from .._judge.opinions import tensors_in
from .._judge.reference import Reference
from . import literals
from .script import ALL_WELL, MOST_INLINE, Script, comparison

_LONGEST_TEXT = 100_000
_LONGEST_BINARY = 12_000

_LOADER = """\
def load(file, key):
    with numpy.load({folder} / file) as archive:
        return archive[key]"""

_LEAVES = """\
def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [numpy.asarray(value)]"""

_COMPARE = """\
def compare(what, expected, actual, rtol, atol):
    if expected.dtype == object:
        actual = actual.astype(str).astype(object)
    same = actual.shape == expected.shape{same_dtype}
    if same and ("float" in expected.dtype.name or "complex" in expected.dtype.name):
        wide = complex if "complex" in expected.dtype.name else float
        same = numpy.allclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    elif same:
        same = actual.tolist() == expected.tolist()
    if not same:
        numpy.set_printoptions(threshold=64)
        sys.exit(f"MISMATCH in {{what}}\\nexpected {{expected!r}}\\nactual {{actual!r}}")"""

_COUNT = """\
outputs = leaves(outputs)
if len(outputs) != {count}:
    sys.exit(f"MISMATCH in the number of outputs: expected {count}, actual {{len(outputs)}}")"""


def program_file(program: Program) -> str:
    return "program" + SUFFIXES.get(program.format, ".mlir")


class IrScript(Script):
    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome) -> None:
        super().__init__(reference, backend, outcome)
        program = self._program
        self._source = program._format.for_compiler(program)
        self._inputs = flat_inputs(program)
        pairs = zip(program.entry.inputs, arguments_of(program), strict=True)
        self._names = [value.name for value, given in pairs for _ in leaves([given])]
        # Zeros stand in for what the engine could not compute, and must not pass for a test case's right answer.
        self._expected_file = "expected-in-part.npz" if reference.unknown else "expected.npz"
        held = [*tensors_in(self._inputs), *(wrong.difference.expected for wrong in outcome._wrong)]
        self._holds_tensors = sum(map(literals.count, held)) <= MOST_INLINE
        self._holds_model = len(self._source) <= (_LONGEST_BINARY if program.format == "onnx" else _LONGEST_TEXT)
        self.is_inline = self._holds_tensors and self._holds_model

    def write_data(self, folder: Path) -> None:
        with replacing(folder / program_file(self._program)) as file:
            file.write(self._source)
        arrays = [each for each in self._inputs if each is not None]
        if self._backend._recipe.name == "command" and all(map(_is_numeric, arrays)):
            with replacing(folder / "inputs.npz") as file:  # As the tool got them: it may not expect a manifest.
                np.savez(file, *arrays, allow_pickle=False)
        else:
            write_npz(folder / "inputs.npz", self._names, list(map(_plain, self._inputs)))
        if self._outcome._wrong:
            names = [value.name for value in self._reference.values]
            write_npz(folder / self._expected_file, names, [np.array(each) for each in self._reference.expected])

    def _parts(self, place: str) -> tuple[list[str], list[str]]:
        same_dtype = "" if self._backend._recipe.narrows else " and actual.dtype == expected.dtype"
        return [], [
            self._model(place),
            self._function,
            "" if self._holds_tensors else _LOADER.format(folder=place),
            _LEAVES * (self._outcome.stage == "mismatch"),
            _COMPARE.format(same_dtype=same_dtype) if self._outcome._wrong else "",
            self._main(),
        ]

    def _model(self, place: str) -> str:
        is_binary = self._program.format == "onnx"
        if not self._holds_model:
            return f'model = ({place} / "{program_file(self._program)}").read_bytes(){".decode()" * (not is_binary)}'
        if not is_binary:
            return f"model = {literals.block(self._source.decode())}"
        # As bytes, since ONNX's text would need the onnx package, and a release of it that parses the same.
        listing = [f"# {' ' * (len(line) - len(line.lstrip()))}{comment(line)}" for line in self._listing()]
        lines = textwrap.wrap(base64.b64encode(self._source).decode(), literals.WIDTH - 8)
        return "\n".join([*listing, "model = base64.b64decode(", *(f'    "{line}"' for line in lines), ")"])

    def _listing(self) -> Iterator[str]:
        for line in self._program.to_text().splitlines():
            yield line if len(line) <= 200 else f"{line[:200]} ..."

    def _main(self) -> str:
        keys = itertools.count()

        def given(value: Any) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(given, value))}]"
            return "None" if value is None else self._tensor(value, "inputs.npz", next(keys))

        items = [f"{given(value)},  # {comment(name)}" for name, value in zip(self._names, self._inputs, strict=True)]
        lines = ["inputs = (", *(textwrap.indent(item, "    ") for item in items), ")"] if items else ["inputs = ()"]
        lines += self._steps()
        if self._outcome.stage == "mismatch":
            lines += ["", _COUNT.format(count=len(self._reference.expected))]
        for wrong in self._outcome._wrong:
            expected = self._tensor(wrong.difference.expected, self._expected_file, wrong.position)
            lines += [f"expected = {expected}", comparison(wrong, "expected", f"outputs[{wrong.position}]")]
        return "\n".join([*lines, ALL_WELL])

    def _tensor(self, value: Any, file: str, index: int) -> str:
        if not isinstance(value, np.ndarray):
            return literal(value)
        return (
            literals.array(value) if self._holds_tensors else literals.stored(value, f'load("{file}", "arr_{index}")')
        )


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _plain(value: Any) -> Any:
    """IR knows no strides, so a view need not bring its storage along."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value
