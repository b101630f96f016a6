"""The `aten` format, as a `Program` sees it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._errors import IrrunError, summarize
from ..._files import replacing
from ..._graph.program import Program
from ..base import BaseFormat
from ..inputs import arguments_of
from .describe import describe, to_exported
from .source import module_source
from .tensors import to_numpy


class AtenFormat(BaseFormat):
    name = "aten"

    def to_text(self, program: Program) -> str:
        return module_source(describe(program.entry, program.constants))

    def save(self, program: Program, path: Path) -> None:
        try:
            exported = to_exported(program, arguments_of(program))
        except IrrunError:
            raise
        except Exception as error:
            raise IrrunError(f"Cannot write {path}: torch.export refuses the program: {summarize(error)}") from error
        with replacing(path) as file:
            torch.export.save(exported, file)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """Takes the arguments as the module did, or one for each of the program's flat inputs."""
        signature = program._native.get("signature")
        names = {value.name for value in program.entry.inputs}
        if isinstance(args, Mapping):
            is_flat = not kwargs and set(args) == names and all(map(_is_tensor, args.values()))
        else:
            is_flat = not kwargs and len(args) == len(names) and all(map(_is_tensor, args))
        if signature is None or is_flat:
            flat = super().flatten_args(program, args, kwargs)
        elif isinstance(args, Mapping):
            flat = signature.flatten((), {**args, **(kwargs or {})})
        else:
            flat = signature.flatten(args, kwargs or {})
        return to_numpy(flat)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


ATEN = AtenFormat()
