"""`repro.py` for a PyTorch program. It holds the module's source, and eager PyTorch gives it the right values."""

from __future__ import annotations

import textwrap
from pathlib import Path

import numpy as np

from .._backends.custom_ops import definitions
from .._backends.outcome import Outcome
from .._backends.recipe import dynamic_shapes
from .._backends.spec import Backend
from .._formats.inputs import arguments_of
from .._formats.npz import write_npz
from .._graph import storage
from .._judge.reference import Reference
from . import literals
from .script import ALL_WELL, MOST_INLINE, Script, comparison

_COMPARE = """\
def compare(what, expected, actual, rtol, atol):
{from_numpy}    actual = torch.as_tensor(actual)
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

_COUNT = """\
outputs = [output for output in torch.utils._pytree.tree_leaves(outputs) if output is not None]
if len(outputs) != len(expected):
    sys.exit(f"MISMATCH in the number of outputs: expected {len(expected)}, actual {len(outputs)}")"""


class ModuleScript(Script):
    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome) -> None:
        super().__init__(reference, backend, outcome)
        program = self._program
        description = program._format.describe(program)
        self._default_dtype = description["default_dtype"]
        constants = [value["name"] for value in description["constants"]]
        self._tensors = {
            "constants": (constants, [program.constants[name] for name in constants]),
            "inputs": ([value.name for value in program.entry.inputs], list(arguments_of(program))),
        }
        arrays = [each for _, values in self._tensors.values() for each in values if isinstance(each, np.ndarray)]
        self.is_inline = (
            sum(literals.count(storage.storage(each).view(each.dtype)) for each in arrays if each.size) <= MOST_INLINE
        )

    def write_data(self, folder: Path) -> None:
        for group, (names, values) in self._tensors.items():
            if values or group == "inputs":
                write_npz(folder / f"{group}.npz", names, values)

    def _parts(self, place: str) -> tuple[list[str], list[str]]:
        imports, _, model = self._program.to_text().partition("\n\n")
        same_dtype = "" if self._backend._recipe.narrows else " and actual.dtype == expected.dtype"
        from_numpy = _FROM_NUMPY * any(each.difference.actual.dtype.isbuiltin == 2 for each in self._outcome._wrong)
        return imports.splitlines(), [
            *definitions(self._program),
            model.strip(),
            self._function,
            "" if self.is_inline else literals.LOADER.format(folder=place),
            self._make(),
            _COMPARE.format(same_dtype=same_dtype, from_numpy=from_numpy) if self._outcome._wrong else "",
            self._main(),
        ]

    def _make(self) -> str:
        parts = [
            literals.assignment(opening, group, *self._tensors[group], inline=self.is_inline)
            for group, opening in (("constants", "model = Model("), ("inputs", "inputs = ("))
        ]
        return "def make():\n" + textwrap.indent("\n".join([*parts, "return model.eval(), inputs"]), "    ")

    def _main(self) -> str:
        outcome, is_function = self._outcome, self._backend._function is not None
        lines = ["torch.set_grad_enabled(False)", "torch.manual_seed(0)", "model, inputs = make()"]
        if self._default_dtype != "float32":
            lines.insert(0, f"torch.set_default_dtype(torch.{self._default_dtype})")
        if is_function:
            exported = f"torch.export.export(model, inputs{dynamic_shapes(self._program)})"
            lines.append(f"model = {exported}.module(check_guards=False)")
        lines += self._steps()
        if outcome.stage == "mismatch":
            lines += ["", "eager_model, eager_inputs = make()", "expected = eager_model(*eager_inputs)"]
            lines += [_COUNT] * (is_function or not outcome._wrong)
        count = len(self._program.entry.outputs)
        for wrong in outcome._wrong:
            pair = f"expected[{wrong.position}]", f"outputs[{wrong.position}]"
            if wrong.position >= count:
                index = self._reference.written[wrong.position - count]
                pair = f"eager_inputs[{index}]", f"inputs[{index}]"
            lines.append(comparison(wrong, *pair))
        return "\n".join([*lines, ALL_WELL])
