"""The result of `diff`."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ..._engine.columns import first_array
from ..._graph.dataflow import Op, Slot
from ..._graph.model import Node
from ..._graph.ops import info
from ..._graph.program import Program
from ..._judge.changes import Change, Changes
from ..._judge.changes.ops import listed
from ..._judge.tolerance import largest_error
from ..._support.text import count, rows_left_out
from .blame import Fault
from .values import Values

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["name", "op", "after", "after_op", "change", "shape", "dtype", "verdict", "error", "source", "note"]
_MOST_SHOWN = 40


@dataclass(frozen=True)
class Findings:
    """All that a diff has found.

    `unmatched` says that the numbers of results differ, and `gaps` why some results could not be compared.
    """

    changes: Changes
    values: Values
    faults: list[Fault]
    unmatched: str
    gaps: list[str]
    notes: list[str]
    inputs_generated: bool


class Diff:
    """How `after` differs from `before`. `changes` is about structure; `ok` and `first_mismatch` are about values.

    `verdict` is "same" only if every result was compared, and "unknown" if none differs but some could not be.
    """

    def __init__(self, before: Program, after: Program, findings: Findings) -> None:
        self.before, self.after = before, after
        self.inputs_generated = findings.inputs_generated
        self.changes = list(dict.fromkeys(change.sentence for change in findings.changes.changes))
        self.notes = [*findings.gaps, *findings.notes]
        self.verdict: Literal["same", "different", "unknown"] = (
            "different" if findings.faults or findings.unmatched else "unknown" if findings.gaps else "same"
        )
        self._findings = findings
        self._changes_of: dict[Op, list[Change]] = defaultdict(list)
        for change in findings.changes.changes:
            for op in (*change.old, *change.new):
                self._changes_of[op].append(change)

    @property
    def ok(self) -> bool:
        """Whether both ran, and no value was shown to differ by more than rounding."""
        return self.verdict == "same"

    @property
    def suspects(self) -> list[Node]:
        """The nodes of `before` among which the first fault lies."""
        return [op.node for fault in self._findings.faults[:1] for op in self._narrowed(fault)]

    @property
    def first_mismatch(self) -> Node | None:
        """The node of `before` to blame. None also where the evidence leaves several `suspects`."""
        suspects = self.suspects
        return suspects[0] if len(suspects) == 1 else None

    @property
    def summary(self) -> str:
        findings = self._findings
        if findings.faults:
            finding = self._finding(findings.faults[0])
        elif self.verdict == "unknown":
            is_partial = any(findings.values.comparable(*pair) for pair in findings.changes.alignment.results)
            finding = "Some results could not be compared." if is_partial else "Only the structure was compared."
        else:
            finding = findings.unmatched or "No result differs."
        inputs = " The inputs were generated." * self.inputs_generated
        changes = count(len(self.changes), "change") if self.changes else "No changes"
        return " ".join([finding, *self.notes]) + f"{inputs} {changes}."

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per op of `before`, calls inlined and constants left out, then one per op that `after` added."""
        import pandas as pd

        return pd.DataFrame(list(self._rows()), columns=_COLUMNS)

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the op, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def _narrowed(self, fault: Fault) -> list[Op]:
        """The suspects of a fault; for a loop or a branch, the one op that changed inside it, if there is one."""
        if len(fault.suspects) != 1 or info((op := fault.suspects[0]).node).structure not in ("branch", "loop"):
            return list(fault.suspects)
        changes = self._changes_of.get(op, [])
        inner = list(dict.fromkeys(each for change in changes for each in change.inner))
        return inner if len(inner) == 1 and all(change.inner for change in changes) else [op]

    def _finding(self, fault: Fault) -> str:
        old, new = fault.pair
        seen = f"{old.name} against {new.name} of after: {self._findings.values.difference(old, new)}."
        suspects = self._narrowed(fault)
        if fault.is_rounding:
            return f"{old.op} is unchanged, but magnifies a difference in rounding. {seen}"
        if len(suspects) > 1:
            return f"The fault lies among {listed(suspects)}, whose values after does not keep apart. {seen}"
        if not suspects:
            return f"A result differs that no op of before computes. {seen}"
        node = suspects[0].node
        subject, origin = f"{node.name} ({node.op})" if node.name else node.op, str(node.origin)
        return f"{subject} is at fault. {seen}" + f" The op is from {origin}." * bool(origin)

    def _rows(self) -> Iterator[dict[str, Any]]:
        alignment, faults = self._findings.changes.alignment, self._findings.faults
        counterpart = self._findings.changes.structure.counterpart
        blamed = {op: fault for fault in faults[::-1] for op in fault.suspects}
        affected = {fault.pair[0] for fault in faults}
        for op in alignment.before.ops:
            is_affected = op in blamed or not affected.isdisjoint(op.inputs)
            affected.update(op.outputs if is_affected else ())
            if op.is_literal and op not in blamed:
                continue
            twin = alignment.twin.get(op)
            row = self._row(op) | self._verdict(op, is_affected)
            change = "removed" if not twin else "changed" if op in self._changes_of or op.is_literal else "same"
            if fault := blamed.get(op):
                row["verdict"] = "at fault" if len(fault.suspects) == 1 else "suspect"
                row["note"] = f"{self._findings.values.difference(*fault.pair)}. {row['note']}".rstrip()
            other = twin or next((counterpart[slot].op for slot in op.outputs if slot in counterpart), None)
            yield row | {"name": op.node.name, "op": op.node.op, "change": change} | _as_after(other)
        for op in alignment.after.ops:
            if op not in alignment.twin and not op.is_literal:
                yield self._row(op) | {"name": "", "op": "", "change": "added", "verdict": ""} | _as_after(op)

    def _row(self, op: Op) -> dict[str, Any]:
        first = first_array([self._findings.values.everything.get(slot) for slot in op.outputs])
        return {
            "shape": None if first is None else first.shape,
            "dtype": "" if first is None else first.dtype.name,
            "source": str(op.node.origin),
            "note": " ".join(change.sentence for change in self._changes_of.get(op, ())),
        }

    def _verdict(self, op: Op, is_affected: bool) -> dict[str, Any]:
        structure, values = self._findings.changes.structure, self._findings.values
        twin = structure.alignment.twin.get(op)
        pairs = [(slot, structure.counterpart[slot]) for slot in op.outputs if slot in structure.counterpart]
        if not op.outputs and twin:  # A check is as right as what it looks at.
            pairs = structure.operand_pairs(op, twin) or []
        if not pairs:
            return {"verdict": "not aligned"}
        if not all(slot in values.everything for pair in pairs for slot in pair):
            return {"verdict": "not run"}
        if not all(values.comparable(*pair) for pair in pairs):
            return {"verdict": "not comparable"}
        if any(values.difference(*pair) for pair in pairs):
            return (
                {"verdict": "inherited", "error": self._error(*pairs[0])} if is_affected else {"verdict": "not aligned"}
            )
        return {"verdict": "agrees", "error": self._error(*pairs[0])}

    def _error(self, old: Slot, new: Slot) -> float | None:
        expected, actual = (first_array([self._findings.values.values[slot]]) for slot in (old, new))
        if expected is None or actual is None or expected.dtype.hasobject or actual.dtype.hasobject:
            return None
        return largest_error(actual, expected)

    def __repr__(self) -> str:
        lines = [f"  {change}" for change in self.changes[:_MOST_SHOWN]]
        lines += [f"  ... and {len(self.changes) - _MOST_SHOWN} more in .changes"] * (len(self.changes) > _MOST_SHOWN)
        return "\n".join([f"<Diff of {self.before.format} and {self.after.format}: {self.summary}", *lines]) + ">"

    def _repr_html_(self) -> str:
        """The rows that are the same and agree are left out, and a fault comes first."""
        from ..compare.tables import styled

        table = self.table
        notable = table[(table["change"] != "same") | ~table["verdict"].isin(["agrees", "not run"])]
        first = notable.sort_values("verdict", key=lambda x: ~x.isin(["at fault", "suspect"]), kind="stable")
        shown = first[:_MOST_SHOWN].sort_index().drop(columns="note")
        items = "".join(f"<li>{html.escape(change)}</li>" for change in self.changes[:_MOST_SHOWN])
        rows = styled(shown).to_html() if len(shown) else ""
        more = rows_left_out(len(shown), len(table), ".table", ".changes")
        return f"<p>{html.escape(self.summary)}</p><ul>{items}</ul>{rows}{more}"


def changes_of(diff: Diff) -> Changes:
    """Its changes with the ops that they are about, and its alignment."""
    return diff._findings.changes


def _as_after(op: Op | None) -> dict[str, str]:
    return {"after": op.node.name if op else "", "after_op": op.node.op if op else ""}
