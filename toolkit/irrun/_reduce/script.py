"""`repro.py` for a PyTorch program: it needs only the compiler, and exits non-zero while the bug is there."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._backends.custom_ops import definitions
from .._backends.outcome import Outcome
from .._backends.recipe import dynamic_shapes
from .._backends.spec import Backend
from .._backends.standalone import NotStandalone, factory
from .._compare.reference import Reference
from .._files import replacing
from .._formats.aten.source import comment, literal
from .._formats.inputs import arguments_of
from .._formats.npz import pack, write_npz
from .._graph import storage
from .._graph.types import is_inexact

# With no more numbers than this, the script holds them itself.
_MOST_INLINE = 600
_WIDTH = 116

_LOAD = """\
def load(file, key, dtype):
    with numpy.load({folder} / file) as archive:
        array = archive[key]
    return torch.from_numpy(array.reshape(-1).view("uint8")).view(dtype).clone() if array.size else torch.empty(0, dtype=dtype)"""

_COMPARE = """\
def compare(what, expected, actual, rtol, atol):
    actual = torch.as_tensor(actual)
    same = actual.shape == expected.shape{same_dtype}
    if same and (expected.is_floating_point() or expected.is_complex()):
        same = torch.allclose(actual.to(torch.cdouble), expected.to(torch.cdouble), rtol, atol, equal_nan=True)
    elif same:
        same = actual.tolist() == expected.tolist()
    if not same:
        torch.set_printoptions(precision=8, threshold=64)
        sys.exit(f"MISMATCH in {{what}}\\nexpected {{expected}}\\nactual {{actual}}")"""


class Script:
    """`obstacle` says why the script cannot run by itself, where it cannot."""

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome) -> None:
        self.program, self._reference = reference.program, reference
        self._backend, self._outcome = backend, outcome
        constants = [value["name"] for value in self.program._format.describe(self.program)["constants"]]
        self.files = {
            "inputs.npz": ([value.name for value in self.program.entry.inputs], list(arguments_of(self.program))),
            "constants.npz": (constants, [self.program.constants[name] for name in constants]),
        }
        arrays = [value for _, values in self.files.values() for value in values if isinstance(value, np.ndarray)]
        self.is_inline = sum(storage.storage(array).nbytes // array.itemsize for array in arrays) <= _MOST_INLINE
        self.obstacle, self._function = "", ""
        if backend._function is not None:
            try:
                self._function = factory("make_backend", backend._function)
            except NotStandalone as error:
                self.obstacle = f"it needs the backend {backend.name}, and {error}"
                advice = f"This script cannot stand alone: {self.obstacle}. Have make_backend return that backend."
                self._function = f"def make_backend():\n    raise SystemExit({advice!r})"

    def write(self, folder: Path) -> None:
        self.write_tensors(folder)
        with replacing(folder / "repro.py") as file:
            file.write(self.text().encode())

    def write_tensors(self, folder: Path) -> None:
        for file, (names, values) in self.files.items():
            if values or file == "inputs.npz":
                write_npz(folder / file, names, values)

    def text(self, folder: Path | None = None) -> str:
        """Tensors that are too large to hold are read from `folder`, or else from beside the script."""
        outcome, recipe = self._outcome, self._backend._recipe
        header, _, model = self.program.to_text().partition("\n\n")
        blocks = [*definitions(self.program), model.strip(), self._function]
        if not self.is_inline:
            place = "pathlib.Path(__file__).parent" if folder is None else f"pathlib.Path({str(folder)!r})"
            blocks.append(_LOAD.format(folder=place))
        blocks.append(self._make())
        if outcome._wrong:
            blocks.append(_COMPARE.format(same_dtype="" if recipe.narrows else " and actual.dtype == expected.dtype"))
        body = "\n\n\n".join(filter(None, [*blocks, self._main()]))
        standard = [
            name for name in ("atexit", "copy", "faulthandler", "numpy", "os", "pathlib", "sys") if _uses(body, name)
        ]
        theirs = [line for line in recipe.imports.splitlines() if line != "import copy"]
        imports = {*header.splitlines(), *(f"import {name}" for name in standard), *theirs}
        versions = ", ".join(f"{name} {version}" for name, version in outcome.versions.items())
        title = f"{self._backend.name} fails at stage {outcome.stage}: {outcome._headline()}"
        lines = [*textwrap.wrap(comment(title), _WIDTH), *textwrap.wrap(comment(f"Seen with {versions}."), _WIDTH)]
        top = "".join(f"# {line}\n" for line in [*lines, "Exits non-zero while the bug is there."])
        return top + "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))) + f"\n\n{body}\n"

    def _make(self) -> str:
        lines, shared = ["def make():"], []
        for file, (names, values) in reversed(self.files.items()):
            entries, members = pack(names, values)
            calls = []
            for index, (entry, value) in enumerate(zip(entries, values, strict=True)):
                if "storage" not in entry:
                    calls.append(self._tensor(value, file, f"arr_{index}"))
                    continue
                name = f"{file.partition('.')[0]}_{entry['storage']}"
                if name not in shared:
                    shared.append(name)
                    memory = members[entry["storage"]].view(value.dtype)
                    lines.append(f"    {name} = {self._tensor(memory, file, entry['storage'])}".replace("\n", "\n    "))
                calls.append(
                    f"{name}.view(torch.{value.dtype.name}).as_strided({value.shape}, {entry['strides']}, {entry['offset']})"
                )
            opening = "model = Model(" if file == "constants.npz" else "inputs = ("
            items = "".join(
                f"\n        {call.replace(chr(10), chr(10) + ' ' * 8)},  # {comment(name)}"
                for name, call in zip(names, calls, strict=True)
            )
            lines.append(f"    {opening}{items}{chr(10) + '    ' if items else ''})")
        text = "\n".join([*lines, "    return model.eval(), inputs"])
        dtypes = {
            value.dtype
            for _, values in self.files.values()
            for value in values
            if isinstance(value, np.ndarray) and not storage.is_plain(value)
        }
        return re.sub(r"\.view\(torch\.\w+\)\.as_strided", ".as_strided", text) if len(dtypes) <= 1 else text

    def _tensor(self, value: Any, file: str, key: str) -> str:
        if not isinstance(value, np.ndarray):
            return literal(value)
        dtype = f"torch.{value.dtype.name}"
        if not value.size:
            return f"torch.empty({value.shape}, dtype={dtype})"
        reshape = f".reshape({value.shape})" if value.ndim != 1 else ""
        if not self.is_inline:
            return f"load({file!r}, {key!r}, {dtype}){reshape}"
        flat = value.reshape(-1)
        numbers = [_number(each) for each in flat]
        if len(set(numbers)) == 1:
            return f"torch.full({value.shape}, {numbers[0]}, dtype={dtype})"
        text = ", ".join(numbers)
        if len(text) > 60:
            text = (
                "\n"
                + textwrap.fill(
                    text, _WIDTH - 8, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
                )
                + "\n"
            )
        return f"torch.tensor([{text}], dtype={dtype}){reshape}"

    def _main(self) -> str:
        outcome, backend = self._outcome, self._backend
        lines = ["torch.set_grad_enabled(False)", "torch.manual_seed(0)", "model, inputs = make()"]
        if backend._function is not None:
            exported = f"torch.export.export(model, inputs{dynamic_shapes(self.program)})"
            lines += [f"model = {exported}.module(check_guards=False)", "backend = make_backend()"]
        if outcome.stage == "timeout":
            lines.append(f"faulthandler.dump_traceback_later({backend.timeout}, exit=True)")
        elif outcome.stage == "crash":
            lines.append("faulthandler.enable()")
        lines += [code for _, code in backend._recipe.steps(self.program, **backend.options)]
        if outcome.stage == "mismatch":
            lines += ["", *self._comparisons()]
        return "\n".join([*lines, 'print("No failure: the bug is gone.")'])

    def _comparisons(self) -> Sequence[str]:
        count = len(self.program.entry.outputs)
        lines = ["eager_model, eager_inputs = make()", "expected = eager_model(*eager_inputs)"]
        if self._backend._function is not None:
            lines.append("outputs = [x for x in torch.utils._pytree.tree_leaves(outputs) if x is not None]")
            lines.append(
                'if len(outputs) != len(expected):\n    sys.exit(f"MISMATCH: expected {len(expected)} outputs, actual {len(outputs)}")'
            )
        for wrong in self._outcome._wrong:
            index = wrong.position if wrong.position < count else self._reference.written[wrong.position - count]
            pair = (
                f"expected[{index}], outputs[{index}]"
                if wrong.position < count
                else f"eager_inputs[{index}], inputs[{index}]"
            )
            lines.append(
                f"compare({wrong.label!r}, {pair}, rtol={wrong.difference.rtol:.3g}, atol={wrong.difference.atol:.3g})"
            )
        return lines


def _number(element: Any) -> str:
    """The shortest text that gives exactly this element again."""
    if element.dtype.kind == "c":
        return literal(complex(element)).replace(" ", "")
    if not is_inexact(element.dtype):
        return repr(element.item())
    short = float(str(element))
    return literal(short if element.dtype.type(short) == element else float(element))


def _uses(text: str, module: str) -> bool:
    return re.search(rf"(?<![\w.]){module}\.\w", text) is not None
