"""`repro.py`: it needs only the compiler, and exits non-zero while the bug is there."""

from __future__ import annotations

import base64
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._compilers.backend import Backend, compiler_of, function_of, steps_of
from .._compilers.command import portable
from .._compilers.covered import inputs_of
from .._compilers.references import sent_for
from .._compilers.second_call import first_call
from .._compilers.steps import dynamic_shapes, exporting, varying_axes
from .._compilers.successive import carried
from .._compilers.training import GRADIENTS, REQUIRE
from .._formats.aten.hollow import AtenHollow
from .._formats.aten.source import attribute_of, comment, literal
from .._formats.hollow import CONSTANTS, IrHollow
from .._formats.mlir.elements import bit_width
from .._formats.npz import write_npz
from .._graph.program import Program, arguments_of, format_of, signature_of, trained_in
from .._graph.types import ScalarType, is_float, is_inexact, leaves
from .._judge.metrics import distance, magnitude
from .._judge.outcome import Outcome, first_line, wrong_in
from .._judge.reference import Reference, Wrong
from .._runner.standalone import NotStandalone, definitions, factory
from .._support.files import replacing
from .._support.redact import without_directories
from .._views.listings.ir import listing_of
from . import literals
from .values import SHORT, STAND_IN_SOURCE, Values

SIGNATURE = "# A reproducer made by irrun."
_MOST_EXPECTED = 600  # Numbers. Of larger results, the script knows only the values that were most wrong.
_SAMPLE = 16
_LONGEST_LISTED = 12_000  # Bytes of ONNX. The listing of a larger model has no values.

_SPELLINGS = {
    "bytes": "{}.tobytes()",
    "blob": "{}.tobytes().hex()",
    "dense": """'"0x%s"' % {}.tobytes().hex()""",
    "literal": "literal({})",
}

# The functions that a script may need.

_PATCHED = """\
def patched(tensor, positions, values):
    tensor.reshape(-1)[positions] = values
    return tensor"""

_DATA_FOLDER = """\
import os, tempfile
working_folder, data_files = os.getcwd(), {names}
data_folder = tempfile.TemporaryDirectory(dir=pathlib.Path(__file__).absolute().parent)
os.chdir(data_folder.name)"""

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

_COMPARE_ARRAYS = """\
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

_COMPARE_TENSORS = """\
def compare(what, expected, actual, rtol, atol):
{from_numpy}    expected, actual = expected.cpu(), torch.as_tensor(actual).cpu()
    same = actual.shape == expected.shape{same_dtype}
    if same and (expected.is_floating_point() or expected.is_complex()):
        same = torch.allclose(actual.to(torch.cdouble), expected.to(torch.cdouble), rtol, atol, equal_nan=True)
    elif same:
        same = actual.tolist() == expected.tolist()
    if not same:
        torch.set_printoptions(precision=8, threshold=64)
        sys.exit(f"MISMATCH in {{what}}\\nexpected {{expected}}\\nactual {{actual}}")"""

_FROM_NUMPY = """\
    if getattr(getattr(actual, "dtype", None), "isbuiltin", 1) == 2:  # A NumPy array of ml_dtypes.
        actual = torch.as_tensor(actual.astype("float32")).to(getattr(torch, actual.dtype.name))
"""

# By the kind of difference that needs them.
_HELPERS = {
    "alias": """\
def sharing(result, model, *tensors):
    start, tensors = torch.as_tensor(result).data_ptr(), [*model.state_dict().values(), *tensors]
    storages = [each.untyped_storage() for each in tensors if torch.is_tensor(each)]
    return torch.tensor(sum(0 <= start - each.data_ptr() < each.nbytes() for each in storages))""",
    "strides": """\
def strides(tensor):
    return torch.tensor([stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1])""",
}

_COUNT_ARRAYS = """\
outputs = leaves(outputs)
if len(outputs) != {count}:
    sys.exit(f"MISMATCH in the number of outputs: expected {count}, actual {{len(outputs)}}")"""

_COUNT_TENSORS = """\
outputs = [output for output in torch.utils._pytree.tree_leaves(outputs) if output is not None]
if len(outputs) != len(expected):
    sys.exit(f"MISMATCH in the number of outputs: expected {len(expected)}, actual {len(outputs)}")"""


class Script:
    """The script for a program with some `values`, which fails as `outcome` says. The `reference` is that program's.

    Its format decides two things: whether the script holds a module's source or a file, and whether it gets the right
    values from a framework or quotes the reference's. `obstacle` says why it cannot run by itself, where it cannot.
    """

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome, values: Values) -> None:
        self._program, self._format = sent_for(reference), format_of(reference.program)
        self._reference, self._outcome, self._values = reference, outcome, values
        self._backend, self._compiler = portable(backend), compiler_of(backend)
        self._library = literals.TORCH if self._format.is_module else literals.NUMPY
        self._wrong = wrong_in(outcome)
        self.obstacle, self._function = "", ""
        function = function_of(backend)
        # A function draws from torch's generator, as the script's eager run does. Anything else has one of its own.
        draws_alike = function is not None and self._format.is_module
        differing = (each.position for each in self._wrong[:1] if each.difference.kind == "values")
        if not draws_alike and reference.random.intersection(differing):
            self.obstacle = "the right results hang on the backend's own random numbers"
        if function is not None:
            try:
                self._function = factory("make_backend", function)
            except NotStandalone as error:
                self.obstacle = f"it needs the backend {backend.name}, and {error}"
                advice = f"This script cannot stand alone: {self.obstacle}. Have make_backend return that backend."
                self._function = f"def make_backend():\n    raise SystemExit({advice!r})"

        # Without a framework: the results that it quotes, and of large ones the flat positions that were most wrong.
        self._quoted = [] if self._format.framework else [w for w in self._wrong if w.difference.kind != "overwritten"]
        shown = range(len(reference.expected)) if values.kept else [wrong.position for wrong in self._quoted]
        expected = (np.asarray(reference.expected[position]) for position in shown if self._quoted)
        is_large = sum(map(literals.count, expected)) > _MOST_EXPECTED
        self._samples = {wrong.position: _most_wrong(wrong) for wrong in self._quoted if is_large}
        self._is_sample_saved = is_large and values.are_hidden

    @property
    def expected_file(self) -> str:
        """The file that has the right results, if there is one."""
        if not self._quoted:
            return ""
        # Zeros stand in for what the engine could not compute, and must not pass for a test case's right answer.
        return "expected-in-part.npz" if self._reference.unknown or self._is_sample_saved else "expected.npz"

    @property
    def files(self) -> list[str]:
        """Those that it reads."""
        files = self._values.files
        return [*files, self.expected_file] if files and self.expected_file else files

    @property
    def names_directories(self) -> bool:
        """Whether the user's backend has a path in it, which it cannot run without."""
        own = "\n".join([self._function, *definitions(self._program), self._here(repr(self._backend.options))])
        return without_directories(own) != own

    def write(self, folder: Path) -> None:
        """Write the script, its tensors, and the file that it holds."""
        names, inputs = self._inputs
        if not self._format.is_module:
            public = self._values.public
            if format_of(public).needs_data_files(public):
                format_of(public).save(public, folder / program_file(public))
            else:
                with replacing(folder / program_file(public)) as file:
                    file.write(format_of(public).for_compiler(public))
        arrays = [each for each in inputs if each is not None]
        if self._compiler.command_runs and not self._format.has_strides and all(map(_is_numeric, arrays)):
            with replacing(folder / "inputs.npz") as file:  # As the tool got them: it may not expect a manifest.
                np.savez(file, *arrays, allow_pickle=False)
        else:
            write_npz(folder / "inputs.npz", names, inputs if self._format.has_strides else list(map(_plain, inputs)))
        if self.expected_file:
            expected = [np.array(each) for each in self._reference.expected]
            if self._is_sample_saved:
                expected = [each.reshape(-1)[self._samples.get(at, [])] for at, each in enumerate(expected)]
            write_npz(folder / self.expected_file, [value.name for value in self._reference.values], expected)
        self._values.write_constants(folder)
        self.write_alone(folder)

    def write_alone(self, folder: Path) -> None:
        with replacing(folder / "repro.py") as file:
            file.write(self.text().encode(errors="backslashreplace"))

    def text(self) -> str:
        own_imports, source = "", []
        if self._format.is_module:
            own_imports, _, model = self._program.to_text().partition("\n\n")
            source = [*definitions(self._program), model.strip()]
        model_and_inputs = self._module_maker() if self._format.is_module else self._file()
        blocks = [*source, self._function, *self._makers(), model_and_inputs, *self._checkers(), self._main()]
        body = "\n\n\n".join(filter(None, blocks))
        code = re.sub(r'^model = """\\\n.*?^"""$|^#[^\n]*', "", body, flags=re.MULTILINE | re.DOTALL)
        used = re.findall(r"(?<![\w.])(base64|copy|faulthandler|ml_dtypes|numpy|pathlib|signal|sys)\.\w", code)
        imports = {*own_imports.splitlines(), *(f"import {name}" for name in used)}
        return "\n".join([*self._header(), *ordered(imports, self._compiler.imports or ""), "", body, ""])

    def _header(self) -> list[str]:
        values, before, after = self._values, [], []
        if values.kept:
            before = [f"Reads real values from {' and '.join(values.files)}, which save() writes beside it."]
        elif values.stand_ins:
            after = ["Its weights and inputs are seeded stand-ins."]
        return header(self._outcome, self._backend.name, before, how_it_is_called(self._program), after)

    def _makers(self) -> Iterator[str]:
        """The functions that make its tensors."""
        if any(map(self._is_generated, self._values.stand_ins)):
            yield STAND_IN_SOURCE
        if self.files:
            yield self._library.loader
        if any(map(self._is_patched, self._values.kept)):
            yield _PATCHED
        if any(self._values.parts.tensors[number].spelling == "literal" for number in self._holes):
            yield _LITERAL

    def _checkers(self) -> Iterator[str]:
        """The functions that check its results."""
        if self._outcome.stage == "mismatch" and not self._format.is_module:
            yield _LEAVES
        if self._samples:
            yield _SOME
        if not self._wrong:
            return
        same_dtype = "" if self._compiler.narrows else " and actual.dtype == expected.dtype"
        is_ml_dtype = any(each.difference.actual.dtype.isbuiltin == 2 for each in self._wrong)
        compare = _COMPARE_TENSORS if self._format.is_module else _COMPARE_ARRAYS
        yield compare.format(same_dtype=same_dtype, from_numpy=_FROM_NUMPY if is_ml_dtype else "")
        yield from (text for kind, text in _HELPERS.items() if any(w.difference.kind == kind for w in self._wrong))

    def _main(self) -> str:
        lines = [*(self._module_call() if self._format.is_module else self._file_call()), *self._steps()]
        if self._outcome.stage == "mismatch":
            lines += ["", *(self._checks_by_framework() if self._format.framework else self._checks_by_quoting())]
        return "\n".join([*lines, 'print("No failure: the bug is gone.")'])

    def _steps(self) -> list[str]:
        """The backend's own lines, after those that make a crash or a hang say where it happened."""
        lines = ["backend = make_backend()"] if self._function else []
        if self._outcome.stage == "timeout":
            limit = self._backend.timeout or 0
            if self._compiler.runs_tools:  # Only an exception takes the tool down too.
                lines.append(f'signal.signal(signal.SIGALRM, lambda *_: sys.exit("Timeout ({limit:g} s)"))')
                lines.append(f"signal.setitimer(signal.ITIMER_REAL, {limit})")
                limit += 1
            lines.append(f"faulthandler.dump_traceback_later({limit}, exit=True)")
        elif self._outcome.stage == "crash":
            lines.append("faulthandler.enable()")
        steps = [self._here(step.code) for step in steps_of(self._backend, self._program)]
        if self._function and self._format.is_module:  # It is traced on the first call's inputs.
            exported = f"torch.export.export(model, inputs{dynamic_shapes(self._program)})"
            is_second = signature_of(self._program).is_second_call
            steps.insert(int(is_second), exporting(self._program, f"model = {exported}.module(check_guards=False)"))
        return lines + steps

    def _here(self, code: str) -> str:
        """The code, with this interpreter's path replaced by that of whichever runs the script."""
        is_same_python = not (self._backend.python or self._backend.requires)
        return code.replace(repr(sys.executable), "sys.executable") if is_same_python else code

    # Tensors.

    @cached_property
    def _inputs(self) -> tuple[list[str], list[Any]]:
        """Their names and contents, with tuples taken apart as compilers do."""
        pairs = zip(self._program.entry.inputs, arguments_of(self._program), strict=True)
        flat = [(value.name, leaf) for value, given in pairs for leaf in leaves([given])]
        return [name for name, _ in flat], [leaf for _, leaf in flat]

    def _tensor(self, number: int, member: str = "") -> str:
        """An expression for one of the program's tensors. An input is that `member` of `inputs.npz`."""
        values, library, tensor = self._values, self._library, self._values.parts.tensors[number]
        if number in values.kept and not self._is_patched(number):
            place = ("inputs.npz", member) if tensor.is_input else (CONSTANTS, f"real_{number}")
            return library.loaded(*place, tensor.array)
        if number not in values.stand_ins:
            return library.literal(tensor.array)
        stand_in = values.stand_ins[number]
        if self._is_generated(number):
            made = library.converted(stand_in.source, tensor.array.dtype)
        else:
            made = library.literal(stand_in.array)
        if (at := values.kept.get(number)) is None:
            return made
        positions = library.loaded(CONSTANTS, f"at_{number}", at.astype(np.int64))
        real = library.loaded(CONSTANTS, f"real_{number}", values.real_values(number))
        return f"patched(\n    {made},\n    {positions},\n    {real},\n)"

    def _is_patched(self, number: int) -> bool:
        """Whether it is a constant of which only some values are real. An input's file has its stand-ins too."""
        return self._values.kept.get(number) is not None and not self._values.parts.tensors[number].is_input

    def _is_generated(self, number: int) -> bool:
        stand_in = self._values.stand_ins[number]
        is_loaded = number in self._values.kept and not self._is_patched(number)
        return not is_loaded and stand_in.number is None and stand_in.like.size > SHORT

    # A module.

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self._format.describe(self._program)

    def _module_maker(self) -> str:
        """The function `make`, which gives the model and its inputs."""
        parts = self._values.parts
        assert isinstance(parts, AtenHollow)

        def made(name: str, member: str) -> str:
            return self._tensor(parts.numbers[name], member)

        names = [value["name"] for value in self._description["constants"]]
        constants = [self._program.constants[name] for name in names]
        device = signature_of(self._program).device
        lines = [
            literals.assignment("model = Model(", "constants", names, constants, made, device),
            literals.assignment("inputs = (", "inputs", *self._inputs, made, device),
        ]
        return "def make():\n" + textwrap.indent("\n".join([*lines, "return model.eval(), inputs"]), "    ")

    def _module_call(self) -> Iterator[str]:
        if (default_dtype := self._description["default_dtype"]) != "float32":
            yield f"torch.set_default_dtype(torch.{default_dtype})"
        yield from (line.format(value) for line, value in self._description.get("switches", {}).items())
        yield from ("torch.set_grad_enabled(False)", "torch.manual_seed(0)", "model, inputs = make()")

    def _checks_by_framework(self) -> Iterator[str]:
        yield "eager_model, eager_inputs = make()"
        if signature_of(self._program).is_second_call and carried(self._backend, self._program):
            yield "eager_model(*first_of(eager_inputs))"
        if self._reference.random:
            yield "torch.manual_seed(0)"
        call, eager = "eager_model(*eager_inputs)", {"model": "eager_model", "inputs": "eager_inputs"}
        if trained_in(self._program):
            yield REQUIRE.format(**eager)
            call = GRADIENTS.format(outputs=call, **eager)
        yield f"expected = {call}"
        if self._function or not self._wrong:
            yield _COUNT_TENSORS
        yield from map(self._eager_check, self._wrong)

    def _eager_check(self, wrong: Wrong) -> str:
        """The line that compares one result with eager's."""
        value, kind = wrong.value, wrong.difference.kind
        inputs = [each.name for each in self._program.entry.inputs]
        if wrong.position < self._reference.output_count:
            pair = f"expected[{wrong.position}]", f"outputs[{wrong.position}]"
        elif value.name in inputs:
            pair = f"eager_inputs[{inputs.index(value.name)}]", f"inputs[{inputs.index(value.name)}]"
        else:
            pair = f"eager_model.{attribute_of(value)}", f"model.{attribute_of(value)}"
        if kind == "alias":
            others = "eager_model, *eager_inputs, *expected", "model, *inputs, *outputs"
            shared = (f"sharing({result}, {each})" for result, each in zip(pair, others, strict=True))
            return _comparison(replace(wrong, label=f"how many tensors share the memory of {wrong.label}"), *shared)
        form = "{}"
        if kind == "strides":
            form, wrong = "strides({})", replace(wrong, label=f"the strides of {wrong.label}")
        elif isinstance(value.type, ScalarType):
            form = "torch.tensor(float({}), dtype=torch.float64)"
        elif kind == "nan" and wrong.position in self._reference.random:
            form = "torch.as_tensor({}).isfinite()"
        return _comparison(wrong, *map(form.format, pair))

    # A file.

    @property
    def _holes(self) -> list[int]:
        """The constants whose values the script puts into the file as it runs."""
        spelled = (number for number in self._values.stand_ins if self._values.parts.tensors[number].spelling)
        holes = (number for number in spelled if number not in getattr(self._values.parts, "data_files", ()))
        return [number for number in holes if number in self._values.kept or self._is_generated(number)]

    def _file(self) -> str:
        """The lines that set `model` to the file's content."""
        assert isinstance(self._values.parts, IrHollow)
        pieces = self._values.parts.pieces(self._values.arrays, self._holes)
        if not self._format.is_binary:
            text = "".join(f"@@{piece}@@" if isinstance(piece, int) else piece.decode() for piece in pieces)
            filling = (f'model = model.replace("@@{number}@@", {self._spelled(number)})' for number in self._holes)
            return "\n".join([f"model = {literals.block(text)}", *filling])
        # As bytes, since ONNX's text would need the onnx package, and a release of it that parses the same.
        listing = [f"# {' ' * (len(line) - len(line.lstrip()))}{comment(line)}" for line in self._listing()]
        items = [self._spelled(piece) if isinstance(piece, int) else _in_base64(piece) for piece in pieces]
        joined = 'b"".join([\n' + "".join(f"{textwrap.indent(item, '    ')},\n" for item in items) + "])"
        return "\n".join([*listing, f"model = {joined if self._holes else items[0]}", *self._data_files()])

    def _data_files(self) -> Iterator[str]:
        """The lines that write the files which `model` names, and go to their folder, as a worker does."""
        assert isinstance(self._values.parts, IrHollow)
        if files := self._values.parts.data_files:
            yield _DATA_FOLDER.format(names=list(files.values()))
            yield from (f"({self._tensor(number)}).tofile({name!r})" for number, name in files.items())

    def _spelled(self, number: int) -> str:
        """An expression for a constant's values, as the model's file has them."""
        tensor, made = self._values.parts.tensors[number], self._tensor(number)
        if tensor.spelling == "floats":
            from .._formats.onnx.hollow import FLOAT_TAG

            return f'numpy.insert({made}.view("uint8").reshape(-1, 4), 0, {FLOAT_TAG}, 1).tobytes()'
        if tensor.spelling == "dense" and bit_width(tensor.array.dtype) < 8:  # Releases differ on how those are packed.
            return f"str({made}.astype({'float' if is_float(tensor.array.dtype) else 'int'}).tolist())"
        return _SPELLINGS[tensor.spelling].format(made)

    def _listing(self) -> Iterator[str]:
        for line in text_of(self._values.public).splitlines():
            yield line if len(line) <= 200 else f"{line[:200]} ..."

    def _file_call(self) -> Iterator[str]:
        keys = itertools.count()
        numbers = (number for number, each in enumerate(self._values.parts.tensors) if each.is_input)

        def given(value: Any) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(given, value))}]"
            if value is None:
                return "None"
            member = f"arr_{next(keys)}"
            return self._tensor(next(numbers), member) if isinstance(value, np.ndarray) else literal(value)

        items = [f"{given(value)},  # {comment(name)}" for name, value in zip(*self._inputs, strict=True)]
        yield from ["inputs = (", *(textwrap.indent(item, "    ") for item in items), ")"] if items else ["inputs = ()"]
        if len(self._quoted) < len(self._wrong):  # An input was overwritten.
            yield "given, before = leaves(inputs), copy.deepcopy(leaves(inputs))"

    def _checks_by_quoting(self) -> Iterator[str]:
        count = len(self._reference.expected)
        yield _COUNT_ARRAYS.format(count=count)
        for wrong in self._quoted:
            yield from self._quoted_check(wrong)
        for wrong in (each for each in self._wrong if each.difference.kind == "overwritten"):
            yield _comparison(wrong, f"before[{wrong.position - count}]", f"given[{wrong.position - count}]")

    def _quoted_check(self, wrong: Wrong) -> list[str]:
        """The lines that compare one result with the reference's."""
        position = wrong.position
        whole, at = np.asarray(self._reference.expected[position]), self._samples.get(position)
        actual = f"outputs[{position}]"
        if wrong.difference.kind == "nan" and position in self._reference.random:
            return [_comparison(wrong, "numpy.array(True)", f"numpy.array(numpy.isfinite({actual}).all())")]
        if self._values.kept:
            expected = self._library.loaded(self.expected_file, f"arr_{position}", whole)
            if at is not None and not self._is_sample_saved:
                expected += f".reshape(-1)[{at}]"
        else:
            expected = literals.array(whole if at is None else whole.reshape(-1)[at])
        if at is None:
            return [f"expected = {expected}", _comparison(wrong, "expected", actual)]
        sample = f"actual = some({actual}, {whole.shape}, {at})  # Where it was most wrong."
        return [f"expected = {expected}", sample, _comparison(wrong, "expected", "actual")]


def header(
    outcome: Outcome, backend_name: str, before: Sequence[str] = (), how: Sequence[str] = (), after: Sequence[str] = ()
) -> list[str]:
    """The comment that a script starts with. The sentences on `how` it is called follow the one on the failure."""
    versions = ", ".join(f"{name} {version}" for name, version in outcome.versions.items())
    sentences = [
        *before,
        f"Stage {outcome.stage} on {backend_name}: {first_line(outcome)}",
        *how,
        f"Seen with {versions}.",
        "Exits non-zero while the bug is there.",
        *after,
    ]
    # The first two lines are ours alone: there, Python would take a message's `coding: x` for an encoding.
    lines = [line for sentence in sentences for line in textwrap.wrap(comment(sentence), literals.WIDTH)]
    return [SIGNATURE, "#", *(f"# {line}" for line in lines)]


def ordered(imports: set[str], of_compiler: str) -> list[str]:
    """Torch is first, as in the worker: another library may load a C++ runtime that is too old for it.

    The compiler's lines come next and as they are, since one may have to precede an import.
    """
    first, own = ["import torch"] * ("import torch" in imports), of_compiler.splitlines()
    rest = sorted(imports - {"", *first, *own}, key=lambda line: (line[0] == "f", line))
    return [*first, *(line for line in own if line not in first), *rest]


def how_it_is_called(program: Program) -> list[str]:
    """Sentences on what the failure needs of the calls, beyond one forward call of the program."""
    signature, sentences = signature_of(program), []
    if signature.is_second_call and varying_axes(program):
        first, second = inputs_of(first_call(program).program), inputs_of(program)
        sentences.append(f"It is compiled for {first}, and then called on {second}.")
    elif signature.is_second_call:
        sentences.append("It is called twice, on different values.")
    if signature.trainable is not None:
        backward = ", and its backward pass is run" * bool(trained_in(program))
        sentences.append(f"It is compiled with gradients on{backward}.")
    return sentences


def program_file(program: Program) -> str:
    return f"program{format_of(program).suffix}"


def text_of(program: Program) -> str:
    """The program for people to read. A binary format's own printer would spell out every weight."""
    if not format_of(program).is_binary or len(format_of(program).for_compiler(program)) <= _LONGEST_LISTED:
        return program.to_text()
    text = listing_of(program).text
    return "\n".join(map(text.line, range(len(text))))


def _comparison(wrong: Wrong, expected: str, actual: str) -> str:
    tolerance = f"rtol={wrong.difference.rtol:.3g}, atol={wrong.difference.atol:.3g}"
    return f"compare({wrong.label!r}, {expected}, {actual}, {tolerance})"


def _most_wrong(wrong: Wrong) -> list[int]:
    """The flat positions at which a result is most wrong."""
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
    """A row-major copy: where strides do not count, a view need not bring its storage along."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value
