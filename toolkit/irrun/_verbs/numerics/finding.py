"""The answer of `find_nan`, in attributes, words and a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..._graph.model import Node, Origin, location_and_code
from ..._graph.program import Program
from .display import as_html
from .events import Event, origins
from .watcher import spelled

if TYPE_CHECKING:
    import pandas as pd


_COLUMNS = ["name", "op", "kind", "cause", "reaches_output", "count", "index", "value", "operands", "dtype"]
_COLUMNS += ["within", "becomes_nan", "ends_at", "module", "source"]
_NOUNS = {"nan": "NaN", "inf": "an infinity", "overflow": "an overflow"}


class NanFinding:
    """Where a NaN, an infinity or an overflow starts. It is true if there is such a place, and `ok` if there is none.

    The attributes describe the first origin that reaches an output, or failing that the first that may do harm.
    `node` is None if that is an input or a weight. `table` has a row for each origin, in the order of the run.
    Of several calls, `call` says in which it starts, from 1; it is 0 otherwise.
    """

    def __init__(self, program: Program, events: Sequence[Event], run: str, notes: Sequence[str]) -> None:
        self.program, self.inputs_generated, self.notes = program, program.inputs_generated, list(notes)
        self._origins, self._run = origins(events), run
        self._first = first = max((event for event, _ in self._origins), key=lambda each: each.harm, default=None)
        self.ok = first is None
        self.node = first.node if first else None
        self.name = first.name if first else None
        self.kind = first.kind if first else None
        self.cause = first.cause if first else None
        self.index = first.index if first else None
        self.value = first.value if first else None
        self.operands = first.operands if first else ()
        self.within = spelled(first.within) if first else ""
        self.source = location_and_code(_origin(first, first.node)) if first else ""
        self.call = self.node.origin.call if self.node else 0
        self.reaches_output = first.reaches if first else False

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame([_row(event, count) for event, count in self._origins], columns=_COLUMNS)

    @property
    def summary(self) -> str:
        head = f"{self._run}{', on generated inputs' * self.inputs_generated}"
        head += f", in call {self.call}" * bool(self.call)
        if self._first is None:
            head += ", forward and backward" * any(node.origin.backward for node in self.program.entry.walk())
            return " ".join([f"{head}: no op makes a NaN, an infinity or an overflow.", *self.notes])
        sentences = [f"{head}: {_made(self._first)}", _fate(self._first)]
        if (earliest := self._origins[0][0]) is not self._first:
            sentences += [f"Earlier, {_made(earliest)}", _fate(earliest)]
        if len(self._origins) > 1:
            sentences.append(f"The table lists all {len(self._origins)} origins.")
        return " ".join([*sentences, *self.notes])

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the origin, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def __bool__(self) -> bool:
        return not self.ok

    def __repr__(self) -> str:
        return f"<NanFinding. {self.summary}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary, self.table)


def _row(event: Event, count: int) -> dict[str, Any]:
    return {
        **{key: getattr(event, key) for key in ("name", "op", "kind", "cause", "index", "value", "operands", "dtype")},
        "reaches_output": event.reaches,
        "count": count,
        "within": spelled(event.within),
        "becomes_nan": event.becomes_nan.name if event.becomes_nan else "",
        "ends_at": event.end.name if event.end and not event.reaches else "",
        "module": _origin(event, event.node).module,
        "source": location_and_code(_origin(event, event.node)),
    }


def _origin(event: Event, node: Node | None) -> Origin:
    """Where a node of the event is in the user's code. In a library's function, that is the line that calls it."""
    if node is None:
        return Origin()
    if node is not event.node or not node.origin.file.startswith("<"):
        return node.origin
    callers = (holder.origin for holder, _ in reversed(event.within))
    caller = next((each for each in callers if each.file and not each.file.startswith("<")), node.origin)
    return replace(caller, backward=node.origin.backward)


def _made(event: Event) -> str:
    origin = _origin(event, event.node)
    place = f" from {origin}" if str(origin) and not origin.backward else ""
    who = f"{event.name} ({event.op}){place} makes {_NOUNS[event.kind]}" if event.node else f"{event.op} {event.name}"
    if event.spoils_gradient:
        what = "NaN" if event.kind == "nan" or event.becomes_nan else "Inf or NaN"
        who = f"{what} in {_origin(event, event.node if origin.backward else event.gradient)}. Its origin: {who}"
    within = f", in {spelled(event.within)}" if event.within else ""
    operands = f", from {' and '.join(f'{each:.6g}' for each in event.operands)}" if event.operands else ""
    element = f"Element {list(event.index)}" if event.index else "The value"
    return f"{who}{within}: {event.cause}. {element} is {event.value:.6g}{operands}."


def _fate(event: Event) -> str:
    turn = event.becomes_nan
    becomes = f"It becomes NaN at {turn.name} ({turn.cause}). " if turn else ""
    if event.reaches is None:
        return "Wrong integers are not followed to the outputs."
    if event.spoils_gradient and event.end and not _origin(event, event.node).backward:
        return f"{becomes}{event.end.name} ({event.end.op}) keeps it from the outputs, but not from the gradients."
    if event.reaches:
        return f"{becomes}It reaches {'a gradient' if event.spoils_gradient else 'an output'}."
    if event.end is None:
        return f"{becomes}It reaches no output."
    end = f"{event.end.name} ({event.end.op})"
    if event.absorbed:
        return f"{becomes}It reaches no output, but {end} computes finite numbers from it, which may be wrong."
    return f"{becomes}It reaches no output: {end} leaves it out."
