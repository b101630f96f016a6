"""`repro.py` for a PyTorch program. It holds the module's source, and eager PyTorch gives it the right values."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._compilers.compiler import dynamic_shapes
from .._formats.aten.source import identifier
from .._formats.hollow.aten import AtenHollow
from .._formats.inputs import arguments_of
from .._formats.npz import write_npz
from .._graph.types import ScalarType
from .._judge.reference import Wrong
from .._runner.custom_ops import definitions
from . import literals
from .script import ALL_WELL, Script, comparison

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


class ModuleScript(Script):
    _loader = literals.LOADER

    def write_data(self, folder: Path) -> None:
        write_npz(folder / "inputs.npz", *self._inputs)

    @property
    def _inputs(self) -> tuple[list[str], list[Any]]:
        return [value.name for value in self._program.entry.inputs], list(arguments_of(self._program))

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self._program._format.describe(self._program)

    def _literal(self, array: np.ndarray) -> str:
        return literals.tensor(array)

    def _loaded(self, file: str, member: str, like: np.ndarray) -> str:
        return f'load("{file}", "{member}", torch.{like.dtype.name}){literals.shaped(like)}'

    def _converted(self, source: str, dtype: np.dtype) -> str:
        return f"torch.tensor({source})" + f".to(torch.{dtype.name})" * (dtype.isbuiltin != 1)

    def _parts(self) -> tuple[list[str], list[str], list[str]]:
        imports, _, model = self._program.to_text().partition("\n\n")
        same_dtype = "" if self._backend._recipe.narrows else " and actual.dtype == expected.dtype"
        from_numpy = _FROM_NUMPY * any(each.difference.actual.dtype.isbuiltin == 2 for each in self._outcome._wrong)
        compare = _COMPARE.format(same_dtype=same_dtype, from_numpy=from_numpy) if self._outcome._wrong else ""
        kinds = {each.difference.kind for each in self._outcome._wrong}
        rest = [self._make(), compare, *(text for kind, text in _HELPERS.items() if kind in kinds), self._main()]
        return imports.splitlines(), [*definitions(self._program), model.strip()], rest

    def _make(self) -> str:
        hollow = self._values.parts
        assert isinstance(hollow, AtenHollow)

        def made(name: str, member: str) -> str:
            return self._tensor(hollow.numbers[name], member)

        names = [value["name"] for value in self._description["constants"]]
        constants = [self._program.constants[name] for name in names]
        parts = [
            literals.assignment("model = Model(", "constants", names, constants, made),
            literals.assignment("inputs = (", "inputs", *self._inputs, made),
        ]
        return "def make():\n" + textwrap.indent("\n".join([*parts, "return model.eval(), inputs"]), "    ")

    def _main(self) -> str:
        outcome, is_function = self._outcome, self._backend._function is not None
        lines = ["torch.set_grad_enabled(False)", "torch.manual_seed(0)", "model, inputs = make()"]
        if (default_dtype := self._description["default_dtype"]) != "float32":
            lines.insert(0, f"torch.set_default_dtype(torch.{default_dtype})")
        if is_function:
            exported = f"torch.export.export(model, inputs{dynamic_shapes(self._program)})"
            lines.append(f"model = {exported}.module(check_guards=False)")
        lines += self._steps()
        if outcome.stage == "mismatch":
            lines += ["", *["torch.manual_seed(0)"] * bool(self._reference.random)]
            lines += ["eager_model, eager_inputs = make()", "expected = eager_model(*eager_inputs)"]
            lines += [_COUNT] * (is_function or not outcome._wrong)
        return "\n".join([*lines, *map(self._check, outcome._wrong), ALL_WELL])

    def _check(self, wrong: Wrong) -> str:
        """The line that compares one result with eager's."""
        entry, value, kind = self._program.entry, wrong.value, wrong.difference.kind
        if wrong.position < self._reference.output_count:
            pair = f"expected[{wrong.position}]", f"outputs[{wrong.position}]"
        elif value in entry.inputs:
            pair = f"eager_inputs[{entry.inputs.index(value)}]", f"inputs[{entry.inputs.index(value)}]"
        else:
            buffer = next(
                identifier(each["attribute"]) for each in self._description["constants"] if each["name"] == value.name
            )
            pair = f"eager_model.{buffer}", f"model.{buffer}"
        if kind == "alias":
            others = "eager_model, *eager_inputs, *expected", "model, *inputs, *outputs"
            shared = (f"sharing({result}, {each})" for result, each in zip(pair, others, strict=True))
            return comparison(replace(wrong, label=f"how many tensors share the memory of {wrong.label}"), *shared)
        form = "{}"
        if kind == "strides":
            form, wrong = "strides({})", replace(wrong, label=f"the strides of {wrong.label}")
        elif isinstance(value.type, ScalarType):
            form = "torch.tensor(float({}), dtype=torch.float64)"
        elif kind == "nan" and wrong.position in self._reference.random:
            form = "torch.as_tensor({}).isfinite()"
        return comparison(wrong, *map(form.format, pair))
