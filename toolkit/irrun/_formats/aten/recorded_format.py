"""The format of a recorded run: ATen, which takes other arguments only where the same ops would run on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.model import Origin
from ..._graph.program import Program, arguments_of, signature_of
from ..._support.errors import IrrunError
from ..inputs import checked_args
from .format import AtenFormat


class RecordedFormat(AtenFormat):
    """`fixed` names the inputs on whose values the run depended, each with the place where Python read one."""

    def __init__(self, fixed: Mapping[str, Origin]) -> None:
        super().__init__()
        self._fixed = fixed

    @property
    def notes(self) -> tuple[str, ...]:
        if not self._fixed:
            return ()
        return (f"It was recorded from one run, and holds only for that run's values of {', '.join(self._fixed)}.",)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """The arguments, laid out in memory as the recorded ones were: the run's views were chosen for those."""
        flat = super().flatten_args(program, args, kwargs)
        if signature_of(program).call is None:
            return flat
        given, laid_out = checked_args(program, flat), storage.copy_all(arguments_of(program))
        for value, new, old in zip(program.entry.inputs, given, laid_out, strict=True):
            if value.name in self._fixed and not _is_same(new, old):
                place = f" in {origin}" if str(origin := self._fixed[value.name]) else ""
                raise IrrunError(
                    f"The program was recorded from a run that depended on the values of {value.name}{place}\n"
                    "Other values could take another path. Load the model again with these arguments."
                )
            if isinstance(old, np.ndarray):
                old[...] = new
        for value, new, old in zip(program.entry.inputs, given, laid_out, strict=True):
            if not _is_same(new, old):
                raise IrrunError(
                    f"The program was recorded from a run in which {value.name} shared memory, with another input or "
                    "between its own elements. Load the model again with these arguments."
                )
        return laid_out


def _is_same(first: Any, second: Any) -> bool:
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()
