"""A small program that fails, and all that a user does with it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .._graph import storage
from .._graph.model import Node
from .._graph.program import Program, arguments_of
from . import report, saving
from .explain.explanation import Explanation
from .places import Place
from .reduction import Reduction


class Culprit:
    """`program` fails on `inputs` as `outcome` says; `nodes` are its nodes in the original program.

    It is `minimal` if no single op can be taken out, and `confirmed` if its reproducer failed in the same way in a
    fresh process; otherwise `note` says why not. `attempts` counts the backend calls that it took, of which `repeats`
    asked about a program again, to prove the failure; the others were distinct candidates.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self.program, self.nodes = reduction.program, reduction.nodes
        self.outcome, self.backend = reduction.outcome, reduction.backend
        self.minimal, self.confirmed, self.note = reduction.minimal, reduction.confirmed, reduction.note
        self.attempts, self.repeats = reduction.attempts, reduction.repeats

    @property
    def ops(self) -> list[str]:
        """The names of the program's ops in order, those in branches, loops and called functions included."""
        return self._reduction.ops

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The program's inputs, as NumPy arrays with the strides that the failure needs."""
        return tuple(storage.copy_all(arguments_of(self.program)))

    @property
    def places(self) -> list[Place]:
        """Where the culprit occurs in the original program. The first use asks the backend about each look-alike."""
        with self._reduction.session:
            return self._reduction.places.all()

    def explain(self) -> Explanation:
        """What the failure depends on. The first use puts near neighbours of the culprit to the backend."""
        return self._reduction.explain()

    @property
    def lowered(self) -> Program | None:
        """The ONNX, MLIR or TFLite program that the backend turned the culprit into, if it does and that worked."""
        return self._reduction.lowered

    @property
    def lowered_node(self) -> Node | None:
        """The node of `lowered` that the error names."""
        return self._reduction.lowered_node

    @property
    def code(self) -> str:
        """The reproducer. It makes stand-ins for the user's values, and reads any `real_values` from beside it."""
        return self._reduction.reproducer.script.text()

    @property
    def real_values(self) -> dict[str, int]:
        """How many values of which tensors the failure needs. Only these are the user's own in what `save` writes."""
        values = self._reduction.reproducer.values
        return {values.parts.tensors[number].name: count for number, count in values.counts.items()}

    def print_code(self) -> None:
        """Print a script that needs only the compiler, and exits non-zero while the bug is there."""
        print(self.code)

    def save(self, folder: str | os.PathLike[str], real_values: bool = False, *, overwrite: bool = False) -> Path:
        """Write `repro.py`, `report.md`, the program and its tensors into `folder`, and return its path.

        Weights and inputs are seeded stand-ins wherever the failure survives that; `real_values` keeps them all.
        Files of those names that belong to anything but this same failure are replaced only with `overwrite`.
        """
        folder, reduction = Path(os.path.expanduser(folder)), self._reduction
        reproducer = reduction.reproducer_with_real_values if real_values else reduction.reproducer
        saving.save(reduction, reproducer, folder, overwrite)
        return folder

    def __repr__(self) -> str:
        return f"<Culprit {self._reduction.title}>"

    def _repr_html_(self) -> str:
        return report.to_html(self._reduction)


def reduction_of(culprit: Culprit) -> Reduction:
    """What irrun itself knows of a culprit."""
    return culprit._reduction
