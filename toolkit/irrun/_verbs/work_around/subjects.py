"""A model with the changes made so far, and what each kind of model does with those."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from ..._compilers.backend import Backend, compiler_of, sent_to, steps_of
from ..._compilers.own.workload import Workload
from ..._compilers.session import until
from ..._formats.source import listed
from ..._graph.program import Program, arguments_of, derive, format_of, with_fixed_arguments
from ..._judge.outcome import Outcome, merged
from .cures import Change
from .verify import Against, valid_sizes


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    """`workload` is the user's `original` with the `changes`."""

    original: Workload
    workload: Workload
    changes: tuple[Change, ...] = ()

    @property
    def is_lossy(self) -> bool:
        return any(each.rewrite.lossy for each in self.changes)

    @property
    def remarks(self) -> list[str]:
        """Sentences on what else has changed."""
        return []

    @abstractmethod
    def with_changes(self, program: Program, changes: Sequence[Change]) -> Iterator[Subject]:
        """Each way to make more changes, best first. Their nodes are those of `program`, a graph of the workload."""

    def check(self, backend: Backend) -> Outcome:
        """The whole model on the compiler, through the user's calls and at other sizes, judged by the original."""
        originals, outcomes = list(map(with_fixed_arguments, self.original.programs())), []
        pairs = zip(originals, self.workload.programs(), strict=True)
        for _, group in groupby(pairs, key=lambda pair: (pair[0].entry, pair[1].entry)):
            calls, (changed, *_) = map(list, zip(*group, strict=True))
            calls += valid_sizes(calls[0]) if len(originals) == 1 else ()
            outcomes.append(Against(backend, changed, calls, is_lossy=self.is_lossy).outcome())
        return merged(outcomes)

    @property
    @abstractmethod
    def model(self) -> Any:
        """What the user's compiler takes."""

    @abstractmethod
    def code(self, backend: Backend) -> str:
        """Source that needs no irrun."""


class FileSubject(Subject):
    """A program of IR, which is changed by writing it anew."""

    def check(self, backend: Backend) -> Outcome:
        outcome, program = super().check(backend), self.workload.program
        if not (others := format_of(program).other_entries(program)):
            return outcome
        return replace(outcome, covered=(*outcome.covered, f"not the file's other entry points: {listed(others)}"))

    def with_changes(self, program: Program, changes: Sequence[Change]) -> Iterator[Subject]:
        whole, replacements = self.workload.program, {k: v for each in changes for k, v in each.replacements.items()}
        changed = format_of(whole).spliced(with_fixed_arguments(whole), replacements)
        if (format := format_of(changed)).is_binary:  # A text has been read anew, and keeps what no compiler is given.
            changed = format.read_back(changed)
        changed = replace(changed, inputs_generated=whole.inputs_generated)
        calls = [arguments_of(each) for each in self.workload.programs()]
        workload = (
            Workload(changed, inputs=calls) if self.workload.has_inputs else Workload(derive(changed, args=calls[0]))
        )
        yield FileSubject(self.original, workload, (*self.changes, *changes))

    @cached_property
    def model(self) -> Any:
        program = self.workload.program
        return format_of(program).to_model(program)

    def code(self, backend: Backend) -> str:
        """The compiler's own lines for the file that `save` writes, with its settings."""
        program = self.workload.program
        format = format_of(program)
        steps = until(steps_of(backend, sent_to(backend, program)), "run")
        read = f'model = pathlib.Path("model{format.suffix}").read_{"bytes" if format.is_binary else "text"}()'
        return "\n".join(["import pathlib", compiler_of(backend).imports or "", "", read, *(s.code for s in steps), ""])
