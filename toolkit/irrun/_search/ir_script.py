"""`repro.py` for a compiler's IR. It holds the IR, makes the inputs, and knows some values that the engine gave."""

from __future__ import annotations

import base64
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._compilers.backend import Backend
from .._compilers.command import SUFFIXES
from .._formats.aten.source import comment, literal
from .._formats.hollow.base import IrHollow
from .._formats.inputs import arguments_of
from .._formats.mlir.elements import _bits
from .._formats.npz import write_npz
from .._graph.program import Program
from .._graph.types import is_float, is_inexact, leaves
from .._judge.metrics import distance, magnitude
from .._judge.reference import Reference, Wrong
from .._runner.outcome import Outcome
from .._runner.payload import flat_inputs
from .._support.files import replacing
from .._views.listings.ir import listing_of
from . import literals
from .script import ALL_WELL, Script, comparison
from .values import Values

_MOST_EXPECTED = 600  # Numbers. Of larger results, the script knows only the values that were most wrong.
_SAMPLE = 16
_LONGEST_LISTED = 12_000  # Bytes of ONNX. The listing of a larger model has no values.

_SPELLINGS = {
    "bytes": "{}.tobytes()",
    "blob": "{}.tobytes().hex()",
    "dense": """'"0x%s"' % {}.tobytes().hex()""",
    "literal": "literal({})",
}

_LOADER = """\
def load(file, key):
    with numpy.load(pathlib.Path(__file__).parent / file) as archive:
        return archive[key]"""

_LEAVES = """\
def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [numpy.asarray(value)]"""

_SOME = """\
def some(actual, shape, positions):
    return actual.reshape(-1)[positions] if actual.shape == shape else actual"""

_LITERAL = """\
def literal(array):
    if array.ndim:
        return "{" + ", ".join(map(literal, array)) + "}"
    return f"({array.real}, {array.imag})" if array.dtype.kind == "c" else str(array.item()).lower()"""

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
    _loader = _LOADER

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome, values: Values) -> None:
        super().__init__(reference, backend, outcome, values)
        program = self._program
        assert isinstance(values.parts, IrHollow)
        self._hollow = values.parts
        self._inputs = flat_inputs(program)
        pairs = zip(program.entry.inputs, arguments_of(program), strict=True)
        self._names = [value.name for value, given in pairs for _ in leaves([given])]
        self._expected = [np.asarray(each) for each in reference.expected]
        self._overwritten = [wrong for wrong in outcome._wrong if wrong.difference.kind == "overwritten"]
        self._wrong = [wrong for wrong in outcome._wrong if wrong.difference.kind != "overwritten"]
        held = self._expected if values.kept else [self._expected[wrong.position] for wrong in self._wrong]
        is_large = sum(map(literals.count, held)) > _MOST_EXPECTED
        self._samples = {wrong.position: _most_wrong(wrong) for wrong in self._wrong if is_large}
        self._is_sample_saved = is_large and values.are_hidden
        # Zeros stand in for what the engine could not compute, and must not pass for a test case's right answer.
        self.expected_file = "expected-in-part.npz" if reference.unknown or self._is_sample_saved else "expected.npz"

    @property
    def files(self) -> list[str]:
        return super().files + [self.expected_file] * bool(self._values.kept and self._wrong)

    def write_data(self, folder: Path) -> None:
        public = self._values.public
        with replacing(folder / program_file(public)) as file:
            file.write(public._format.for_compiler(public))
        arrays = [each for each in self._inputs if each is not None]
        if self._backend._recipe.name == "command" and all(map(_is_numeric, arrays)):
            with replacing(folder / "inputs.npz") as file:  # As the tool got them: it may not expect a manifest.
                np.savez(file, *arrays, allow_pickle=False)
        else:
            write_npz(folder / "inputs.npz", self._names, list(map(_plain, self._inputs)))
        if self._wrong:
            names = [value.name for value in self._reference.values]
            expected = [np.array(each) for each in self._expected]
            if self._is_sample_saved:
                expected = [each.reshape(-1)[self._samples.get(at, [])] for at, each in enumerate(expected)]
            write_npz(folder / self.expected_file, names, expected)

    def _literal(self, array: np.ndarray) -> str:
        return literals.array(array)

    def _loaded(self, file: str, member: str, like: np.ndarray) -> str:
        return literals.stored(like, f'load("{file}", "{member}")')

    def _converted(self, source: str, dtype: np.dtype) -> str:
        return source if dtype.isbuiltin == 1 else f"{source}.astype({literals.numpy_dtype(dtype)})"

    def _parts(self) -> tuple[list[str], list[str], list[str]]:
        same_dtype = "" if self._backend._recipe.narrows else " and actual.dtype == expected.dtype"
        rest = [
            _LITERAL * bool(self._holes and self._program.format == "hlo"),
            self._model(),
            _LEAVES * (self._outcome.stage == "mismatch"),
            _SOME * bool(self._samples),
            _COMPARE.format(same_dtype=same_dtype) if self._outcome._wrong else "",
            self._main(),
        ]
        return [], [], rest

    @property
    def _holes(self) -> list[int]:
        """The constants whose values the script puts into the model as it runs."""
        constants = (number for number in self._values.stand_ins if number < self._hollow.first_input)
        return [number for number in constants if number in self._values.kept or self._is_generated(number)]

    def _model(self) -> str:
        pieces = self._hollow.pieces(self._values.arrays, self._holes)
        if self._program.format != "onnx":
            text = "".join(f"@@{piece}@@" if isinstance(piece, int) else piece.decode() for piece in pieces)
            filling = (f'model = model.replace("@@{number}@@", {self._spelled(number)})' for number in self._holes)
            return "\n".join([f"model = {literals.block(text)}", *filling])
        # As bytes, since ONNX's text would need the onnx package, and a release of it that parses the same.
        listing = [f"# {' ' * (len(line) - len(line.lstrip()))}{comment(line)}" for line in self._listing()]
        items = [self._spelled(piece) if isinstance(piece, int) else _in_base64(piece) for piece in pieces]
        joined = 'b"".join([\n' + "".join(f"{textwrap.indent(item, '    ')},\n" for item in items) + "])"
        return "\n".join([*listing, f"model = {joined if self._holes else items[0]}"])

    def _spelled(self, number: int) -> str:
        """An expression for a constant's values, as the model's file has them."""
        tensor, made = self._hollow.tensors[number], self._tensor(number)
        if tensor.spelling == "floats":
            from .._formats.hollow.onnx import FLOAT_TAG

            return f'numpy.insert({made}.view("uint8").reshape(-1, 4), 0, {FLOAT_TAG}, 1).tobytes()'
        if tensor.spelling == "dense" and _bits(tensor.array.dtype) < 8:  # Releases differ on how those are packed.
            return f"str({made}.astype({'float' if is_float(tensor.array.dtype) else 'int'}).tolist())"
        return _SPELLINGS[tensor.spelling].format(made)

    def _listing(self) -> Iterator[str]:
        for line in text_of(self._values.public).splitlines():
            yield line if len(line) <= 200 else f"{line[:200]} ..."

    def _main(self) -> str:
        keys, numbers = itertools.count(), itertools.count(self._hollow.first_input)

        def given(value: Any) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(given, value))}]"
            if value is None:
                return "None"
            member = f"arr_{next(keys)}"
            return self._tensor(next(numbers), member) if isinstance(value, np.ndarray) else literal(value)

        items = [f"{given(value)},  # {comment(name)}" for name, value in zip(self._names, self._inputs, strict=True)]
        lines = ["inputs = (", *(textwrap.indent(item, "    ") for item in items), ")"] if items else ["inputs = ()"]
        lines += ["given, before = leaves(inputs), copy.deepcopy(leaves(inputs))"] * bool(self._overwritten)
        lines += self._steps()
        if self._outcome.stage == "mismatch":
            lines += ["", _COUNT.format(count=len(self._reference.expected))]
        for wrong in self._wrong:
            lines += self._check(wrong)
        for wrong in self._overwritten:
            index = wrong.position - len(self._expected)
            lines.append(comparison(wrong, f"before[{index}]", f"given[{index}]"))
        return "\n".join([*lines, ALL_WELL])

    def _check(self, wrong: Wrong) -> list[str]:
        """The lines that compare one result."""
        position = wrong.position
        whole, at, actual = self._expected[position], self._samples.get(position), f"outputs[{position}]"
        if wrong.difference.kind == "nan" and position in self._reference.random:
            return [comparison(wrong, "numpy.array(True)", f"numpy.array(numpy.isfinite({actual}).all())")]
        if self._values.kept:
            expected = self._loaded(self.expected_file, f"arr_{position}", whole)
            expected += f".reshape(-1)[{at}]" * (at is not None and not self._is_sample_saved)
        else:
            expected = literals.array(whole if at is None else whole.reshape(-1)[at])
        if at is None:
            return [f"expected = {expected}", comparison(wrong, "expected", actual)]
        sample = f"actual = some({actual}, {whole.shape}, {at})  # Where it was most wrong."
        return [f"expected = {expected}", sample, comparison(wrong, "expected", "actual")]


def text_of(program: Program) -> str:
    """For people to read. ONNX's own printer would spell out every weight."""
    if program.format != "onnx" or len(program._format.for_compiler(program)) <= _LONGEST_LISTED:
        return program.to_text()
    text = listing_of(program).text
    return "\n".join(map(text.line, range(len(text))))


def _most_wrong(wrong: Wrong) -> list[int]:
    """Flat positions in a result."""
    found = wrong.difference
    expected, actual = found.expected.reshape(-1), found.actual.reshape(-1)
    if found.kind in ("shape", "dtype"):
        return list(range(min(expected.size, _SAMPLE)))
    with np.errstate(all="ignore"):
        excess = (expected != actual) * 2.0
        if is_inexact(expected.dtype):
            excess = np.nan_to_num(distance(actual, expected) / (found.atol + found.rtol * magnitude(expected)))
    worst = np.argpartition(excess, max(excess.size - _SAMPLE, 0))[-_SAMPLE:]
    first = int(np.ravel_multi_index(found.index, found.expected.shape)) if found.index else 0
    return [first, *sorted(int(each) for each in worst if excess[each] > 1 and each != first)][:_SAMPLE]


def _in_base64(data: bytes) -> str:
    text, width = base64.b64encode(data).decode(), literals.WIDTH - 12
    return "".join(
        ["base64.b64decode(\n", *(f'    "{text[at : at + width]}"\n' for at in range(0, len(text) or 1, width)), ")"]
    )


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _plain(value: Any) -> Any:
    """IR knows no strides, so a view need not bring its storage along."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value
