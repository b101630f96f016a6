"""The `aten` format, as a `Program` sees it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._graph.model import Node, Operand, Value
from ..._graph.program import Program, arguments_of, signature_of
from ..._graph.signature import Signature
from ..._graph.types import TensorType
from ..._support.errors import IrrunError, summarize
from ..._support.files import replacing
from ..base import BaseFormat
from ..inputs import checked_args, in_order
from . import apart
from .arguments import broken_guard, flatten
from .describe import describe, parameters_of, to_exported
from .quiet import quietly
from .source import module_source
from .tensors import dtype_name, to_numpy


class AtenFormat(BaseFormat):
    name = "aten"
    suffix = ".pt2"
    language = "python"
    framework = "eager PyTorch"
    is_module = True
    has_strides = True
    has_views = True
    names_inputs = True

    def __init__(self) -> None:
        # Ops such as `arange` and integer division take the default dtype without naming it.
        self._default_dtype = dtype_name(torch.get_default_dtype())

    def to_text(self, program: Program) -> str:
        return module_source(self.describe(program))

    def describe(self, program: Program) -> dict[str, Any]:
        return {
            **describe(program.entry, program.constants, parameters_of(program)),
            "default_dtype": self._default_dtype,
        }

    def save(self, program: Program, path: Path) -> None:
        roles = Signature(None, signature_of(program).weights)  # The call may hold objects that cannot be pickled.
        alone = Program(program.entry, dict(program.constants), self, arguments_of(program), _signature=roles)
        apart.call(_save, alone, path)

    def copy_of(self, value: Value, name: str) -> Node:
        return Node("aten.clone.default", name, (value,), (Value(name, value.type),), {"self": Operand(0)})

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """Takes the arguments as the module did, or one for each of the program's flat inputs."""
        call = signature_of(program).call
        names = [value.name for value in program.entry.inputs]
        by_name = isinstance(args, Mapping)
        is_flat = (
            not kwargs
            and (set(args) == set(names) if by_name else len(args) == len(names))
            and all(map(_is_flat, program.entry.inputs, [args[name] for name in names] if by_name else args))
        )
        if call is None or is_flat:
            flat = in_order(program.entry.inputs, args, kwargs)
        elif by_name:
            flat = flatten(call, (), {**args, **(kwargs or {})})
        else:
            flat = flatten(call, args, kwargs or {})
        flat = to_numpy(flat)
        if call is not None and (guard := broken_guard(call, flat)):
            checked_args(program, flat)  # Its complaint, if it has one, is the plainer.
            raise IrrunError(f"The program was exported for inputs with {guard}. Load the module with these ones.")
        return flat


def _save(program: Program, path: Path) -> None:
    try:
        with quietly(), replacing(path.expanduser()) as file:
            torch.export.save(to_exported(program, arguments_of(program)), file)
    except IrrunError:
        raise
    except Exception as error:
        raise IrrunError(f"Cannot write {path}: torch.export refuses the program: {summarize(error)}") from error


def _is_flat(value: Value, given: Any) -> bool:
    return isinstance(given, torch.Tensor | np.ndarray if isinstance(value.type, TensorType) else int | float)
