"""`check` on several backends: which of them take a model, and at which op each of the others stops."""

from __future__ import annotations

import contextlib
import html
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._compilers.backend import Backend
from .._compilers.own.first import first_run
from .._compilers.own.workload import Workload
from .._compilers.registry import backend as configured
from .._compilers.session import Session
from .._formats.source import listed
from .._judge.outcome import Outcome, failure_of, first_line, unknown
from .._search.culprit import Culprit
from .._search.culprits import Culprits
from .._support.errors import IrrunError
from .._support.files import NoRoom
from .culprits import blame_in_file

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """The `outcomes` of one source by backend, in the order given, and the first culprit of each that fails."""

    outcomes: dict[str, Outcome]
    culprits: dict[str, Culprit]

    @property
    def ok(self) -> bool:
        """Whether every backend was tried, and agrees."""
        return all(self.outcomes.values())

    @property
    def summary(self) -> str:
        right = [name for name, outcome in self.outcomes.items() if outcome.ok]
        sentences = [f"{listed(right)} {'get' if len(right) > 1 else 'gets'} it right."] * bool(right)
        for name, outcome in self.outcomes.items():
            if failure_of(outcome):
                ops = self.culprits[name].ops if name in self.culprits else []
                sentences.append(f"{name} fails at stage {outcome.stage}{f', at {listed(ops)}' if ops else ''}.")
            elif not outcome.ok:
                sentences.append(f"Of {name} it is not known.")
        return " ".join(sentences)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per backend."""
        import pandas as pd

        return pd.DataFrame(list(self._rows()), columns=["backend", "stage", "ops", "source", "message"])

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the backends and their ops, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Checks: {self.summary}>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.summary)}</p>{self.table.to_html(index=False, justify='left', border=0)}"

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for name, outcome in self.outcomes.items():
            culprit = self.culprits.get(name)
            ops, places = (culprit.ops, culprit.nodes) if culprit else ([], [])
            source = next((each.origin.location for each in places if each.origin.location), "")
            yield name, outcome.stage, ", ".join(ops), source, first_line(outcome)


def check_each(workload: Workload, choices: Sequence[Any]) -> Checks:
    """A backend that cannot be tried, as one that is not installed, is "unknown" and does not stop the others."""
    found = Checks({}, {})
    for name, backend in _named(choices).items():
        try:
            chosen = workload.backend(backend)
            with Session(chosen, None) as session:
                first = first_run(workload, session)
        except NoRoom:
            raise
        except IrrunError as error:
            found.outcomes[name] = unknown(f"It could not be tried. {error}")
            continue
        found.outcomes[name] = first.outcome
        if failure_of(first.outcome):
            with contextlib.closing(Culprits(workload, chosen, first=first, blame=blame_in_file)) as search:
                if culprit := next(search, None):
                    found.culprits[name] = culprit
    return found


def _named(choices: Sequence[Any]) -> dict[str, Backend]:
    """By its name; and where several have that, with its place in the list."""
    if not choices or None in choices:
        raise IrrunError("A list of backends names each of them, as in backend=['onnxruntime', 'inductor'].")
    backends = list(map(configured, choices))
    counts = Counter(each.name for each in backends)
    return {each.name + f"[{at}]" * (counts[each.name] > 1): each for at, each in enumerate(backends)}
