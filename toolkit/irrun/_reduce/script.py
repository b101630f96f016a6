"""`repro.py` for a PyTorch program: it needs only the compiler, and exits non-zero while the bug is there."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

import numpy as np

from .._backends.custom_ops import definitions
from .._backends.outcome import Outcome
from .._backends.recipe import dynamic_shapes
from .._backends.spec import Backend
from .._backends.standalone import NotStandalone, factory
from .._compare.reference import Reference
from .._files import replacing
from .._formats.aten.source import comment
from .._formats.inputs import arguments_of
from .._formats.npz import write_npz
from .._graph import storage
from . import literals

# With no more numbers than this, the script holds them itself.
_MOST_INLINE = 600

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

_COUNT = """\
outputs = [output for output in torch.utils._pytree.tree_leaves(outputs) if output is not None]
if len(outputs) != len(expected):
    sys.exit(f"MISMATCH in the number of outputs: expected {len(expected)}, actual {len(outputs)}")"""


class Script:
    """`obstacle` says why the script cannot run by itself, where it cannot."""

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome) -> None:
        self._program = program = reference.program
        self._reference, self._backend, self._outcome = reference, backend, outcome
        description = program._format.describe(program)
        self._default_dtype = description["default_dtype"]
        constants = [value["name"] for value in description["constants"]]
        self._tensors = {
            "constants": (constants, [program.constants[name] for name in constants]),
            "inputs": ([value.name for value in program.entry.inputs], list(arguments_of(program))),
        }
        arrays = [each for _, values in self._tensors.values() for each in values if isinstance(each, np.ndarray)]
        self.is_inline = sum(storage.root(array).nbytes // array.itemsize for array in arrays) <= _MOST_INLINE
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
        for group, (names, values) in self._tensors.items():
            if values or group == "inputs":
                write_npz(folder / f"{group}.npz", names, values)

    def text(self, folder: Path | None = None) -> str:
        """Tensors that are too large to hold are read from `folder`, or else from beside the script."""
        recipe = self._backend._recipe
        own_imports, _, model = self._program.to_text().partition("\n\n")
        place = "pathlib.Path(__file__).parent" if folder is None else f"pathlib.Path({str(folder)!r})"
        same_dtype = "" if recipe.narrows else " and actual.dtype == expected.dtype"
        blocks = [
            *definitions(self._program),
            model.strip(),
            self._function,
            "" if self.is_inline else literals.LOADER.format(folder=place),
            self._make(),
            _COMPARE.format(same_dtype=same_dtype) if self._outcome._wrong else "",
            self._main(),
        ]
        body = "\n\n\n".join(filter(None, blocks))
        used = re.findall(r"(?<![\w.])(copy|faulthandler|numpy|pathlib|sys)\.\w", body)
        imports = {*own_imports.splitlines(), *recipe.imports.splitlines(), *(f"import {name}" for name in used)}
        return "\n".join([*self._header(), *sorted(imports, key=lambda line: (line[0] == "f", line)), "", body, ""])

    def _header(self) -> list[str]:
        outcome = self._outcome
        versions = ", ".join(f"{name} {version}" for name, version in outcome.versions.items())
        sentences = (
            f"Stage {outcome.stage} on {self._backend.name}: {outcome._headline()}",
            f"Seen with {versions}.",
            "Exits non-zero while the bug is there.",
        )
        # The first two lines are ours alone: there, Python would take a message's `coding: x` for an encoding.
        lines = [line for sentence in sentences for line in textwrap.wrap(comment(sentence), literals.WIDTH)]
        return ["# A reproducer made by irrun.", "#", *(f"# {line}" for line in lines)]

    def _make(self) -> str:
        parts = [
            literals.assignment(opening, group, *self._tensors[group], inline=self.is_inline)
            for group, opening in (("constants", "model = Model("), ("inputs", "inputs = ("))
        ]
        return "def make():\n" + textwrap.indent("\n".join([*parts, "return model.eval(), inputs"]), "    ")

    def _main(self) -> str:
        outcome, backend = self._outcome, self._backend
        lines = ["torch.set_grad_enabled(False)", "torch.manual_seed(0)", "model, inputs = make()"]
        if self._default_dtype != "float32":
            lines.insert(0, f"torch.set_default_dtype(torch.{self._default_dtype})")
        if backend._function is not None:
            exported = f"torch.export.export(model, inputs{dynamic_shapes(self._program)})"
            lines += [f"model = {exported}.module(check_guards=False)", "backend = make_backend()"]
        if outcome.stage == "timeout":
            lines.append(f"faulthandler.dump_traceback_later({backend.timeout}, exit=True)")
        elif outcome.stage == "crash":
            lines.append("faulthandler.enable()")
        lines += [code for _, code in backend._recipe.steps(self._program, **backend.options)]
        if outcome.stage == "mismatch":
            lines += ["", "eager_model, eager_inputs = make()", "expected = eager_model(*eager_inputs)"]
            lines += [_COUNT] * (backend._function is not None or not outcome._wrong)
        count = len(self._program.entry.outputs)
        for wrong in outcome._wrong:
            pair = f"expected[{wrong.position}], outputs[{wrong.position}]"
            if wrong.position >= count:
                index = self._reference.written[wrong.position - count]
                pair = f"eager_inputs[{index}], inputs[{index}]"
            tolerance = f"rtol={wrong.difference.rtol:.3g}, atol={wrong.difference.atol:.3g}"
            lines.append(f"compare({wrong.label!r}, {pair}, {tolerance})")
        return "\n".join([*lines, 'print("No failure: the bug is gone.")'])
