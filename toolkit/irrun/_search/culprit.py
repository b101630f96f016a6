"""A small program that fails, and all that a user does with it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.model import Node
from .._graph.program import Program
from .._graph.roles import essential_ops
from .._runner.outcome import Outcome
from .._runner.process import Poll
from .._runner.session import Session
from . import report, saving
from .explain import lowering
from .explain.explanation import Explanation, explained
from .explain.probe import Probe
from .places import Place, nodes_of, occurrences
from .reproducer import MOST_CALLS, Call, Maker, Reproducer, directly
from .scope import Scope
from .trials import Candidate, Trials


class Culprit:
    """`program` fails on `inputs` as `outcome` says; `nodes` are its nodes in the original program.

    It is `minimal` if no single op can be taken out, and `confirmed` if its reproducer failed in the same way in a
    fresh process; otherwise `note` says why not. `attempts` counts the backend calls that it took, of which `repeats`
    asked about a program again, to prove the failure; the others were distinct candidates.
    """

    def __init__(
        self, trials: Trials, root: Scope, candidate: Candidate, outcome: Outcome, *, minimal: bool, note: str
    ) -> None:
        self.program = program = trials.program(candidate)
        if program.format == "aten":  # So that it no longer shares weights with the user's module.
            constants = dict(zip(program.constants, storage.copy_all(program.constants.values()), strict=True))
            self.program = replace(program, constants=constants)
        self.nodes = nodes_of(candidate)
        self.outcome = outcome
        self.backend = trials.session.backend
        self.minimal, self.confirmed, self.note = minimal, False, note
        self.attempts = self.repeats = 0
        self._finished = minimal  # Whether the search came to its end. One that did may yet not be `minimal`.
        self._explanation: Explanation | None = None
        self._made: Reproducer | None = None
        self._lowerings: dict[Program, bytes | None] = {}
        self._trials, self._root, self._candidate = trials, root, candidate
        self._places = [candidate] if self.nodes else []
        self._places_searched = not minimal
        self._presumed: list[Candidate] | None = None

    @property
    def ops(self) -> list[str]:
        """The names of the program's ops in order, those in branches, loops and called functions included."""
        return essential_ops(self.program)

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The program's inputs, as NumPy arrays with the strides that the failure needs."""
        return tuple(storage.copy_all(arguments_of(self.program)))

    @property
    def places(self) -> list[Place]:
        """Where the culprit occurs in the original program. The first use asks the backend about each look-alike."""
        with self._trials.session:
            self._search_places()
        order = {node.name: index for index, node in enumerate(self._root.program.entry.walk())}
        return sorted(
            dict.fromkeys(Place(nodes_of(each)) for each in self._places), key=lambda place: order[place.name]
        )

    def explain(self) -> Explanation:
        """What the failure depends on. The first use puts near neighbours of the culprit to the backend."""
        return self._explain(lambda: None)

    @cached_property
    def lowered(self) -> Program | None:
        """The ONNX, MLIR or TFLite program that the backend turned the culprit into, if it does and that worked."""
        return lowering.read_lowered(self._lower(self.program))

    @property
    def lowered_node(self) -> Node | None:
        """The node of `lowered` that the error names."""
        return None if self.lowered is None else lowering.named_node(self.lowered, self.outcome)

    @property
    def code(self) -> str:
        """The reproducer. It makes stand-ins for the user's values, and reads any `real_values` from beside it."""
        return self._reproducer.script.text()

    @property
    def real_values(self) -> dict[str, int]:
        """How many values of which tensors the failure needs. Only these are the user's own in what `save` writes."""
        values = self._reproducer.values
        return {values.parts.tensors[number].name: count for number, count in values.counts.items()}

    def print_code(self) -> None:
        """Print a script that needs only the compiler, and exits non-zero while the bug is there."""
        print(self.code)

    def save(self, folder: str | os.PathLike[str], real_values: bool = False, *, overwrite: bool = False) -> Path:
        """Write `repro.py`, `report.md`, the program and its tensors into `folder`, and return its path.

        Weights and inputs are seeded stand-ins wherever the failure survives that; `real_values` keeps them all.
        Files of those names that belong to anything but this same failure are replaced only with `overwrite`.
        """
        folder = Path(os.path.expanduser(folder))
        saving.save(self, self._whole if real_values else self._reproducer, folder, overwrite)
        return folder

    def __repr__(self) -> str:
        return f"<Culprit {self._title()}>"

    def _repr_html_(self) -> str:
        return report.to_html(self)

    def _title(self) -> str:
        ops = self.ops
        names = ", ".join(ops) if len(ops) <= 6 else f"{len(ops)} ops that end in {ops[-1]}"
        doubt = ", not confirmed" * (self._finished and not self.confirmed) + ", not minimal" * (not self.minimal)
        return f"{names or 'a failure that needs no op'} (stage {self.outcome.stage}{doubt})"

    def _explain(self, poll: Poll) -> Explanation:
        if self._explanation is None:
            probe = Probe(self._trials.session, self.program, self.outcome, poll)
            instead = probe.repeat()
            findings = [] if instead is not None else list(probe.findings())
            attempts = probe.attempts + self._is_lowered
            self._explanation = explained(self.program, findings, instead, self.lowered, self.lowered_node, attempts)
        return self._explanation

    @property
    def _is_lowered(self) -> bool:
        return bool(self.backend._recipe.lowered) and self.outcome.stage != "convert"

    def _lower(self, program: Program) -> bytes | None:
        if self._is_lowered and program not in self._lowerings:
            with self._own_session() as session:
                self._lowerings[program] = session.lowered(program)
        return self._lowerings.get(program)

    def _make_reproducer(self, session: Session, call: Call) -> Reproducer:
        """Each call would be slow for a timeout, and for the large program of a search that was stopped."""
        calls = 0 if not self._finished else 2 if self.outcome.stage == "timeout" else MOST_CALLS
        self._made = Maker(session, self.program, self.outcome, call, calls).with_fewest_real_values()
        return self._made

    @property
    def _reproducer(self) -> Reproducer:
        """A search that ran to its end has made it."""
        if self._made is None:
            with self._own_session() as session:
                return self._make_reproducer(session, directly)
        return self._made

    @cached_property
    def _whole(self) -> Reproducer:
        """The reproducer with all real values. Its script is another, and so is confirmed anew."""
        if not (usual := self._reproducer).values.stand_ins:
            return usual
        with self._own_session() as session:
            whole = Maker(session, self.program, self.outcome, directly, 0).with_all_real_values(usual)
            if self._finished:
                whole.confirm(directly)
        return whole

    @contextlib.contextmanager
    def _own_session(self) -> Iterator[Session]:
        """Like the search's, which may have been told to stop. Such a search leaves no worker behind."""
        with Session(self.backend, self._root.program, runs=self._trials.session._runs) as session:
            yield session
            if not self._finished:
                session.kill()

    def _add_place(self, candidate: Candidate) -> None:
        if not any(each.scope is candidate.scope and each.cut.keep == candidate.cut.keep for each in self._places):
            self._places.append(candidate)

    def _search_places(self, presumed: list[Candidate] | None = None) -> None:
        if not self._places_searched:
            for candidate in occurrences(self._trials, self._root, self._candidate, self.outcome.fingerprint, presumed):
                self._add_place(candidate)
            self._places_searched = not presumed

    def _likely_places(self) -> list[Candidate]:
        """Enough to take the culprit out of the program. Only `places` blames ops, and so asks about every one."""
        if self._presumed is None:
            presumed: list[Candidate] = []
            self._search_places(presumed)
            self._presumed = presumed
        return self._places + self._presumed
