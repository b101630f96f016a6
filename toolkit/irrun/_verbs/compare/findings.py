"""All that one run of a comparison has found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._engine.columns import identify
from ..._graph.model import Node, original_name
from ..._graph.program import Program
from ..._graph.types import TensorType
from ..._judge.replay import Replay
from ..._judge.rows import FAULTS, Row

if TYPE_CHECKING:
    from ..._judge.outcome import Outcome
    from ..._search.culprit import Culprit

# Worst first. A call has the worst verdict of its ops.
VERDICTS = (*FAULTS, "inherited", "rounding", "agrees", "not comparable", "delegated", "not aligned", "not observed")


class Sides(NamedTuple):
    """Who is compared with whom. `title` is a shorter name for the subject, if it has one."""

    subject: str
    reference: str
    title: str = ""

    def __str__(self) -> str:
        return f"{self.subject} against {self.reference}"


@dataclass(frozen=True)
class Bound:
    """A file and its module, on the same arguments. `inputs` and `outputs` pair the file's names with the module's."""

    file: Program
    module: Program
    inputs: Mapping[str, str]
    outputs: Sequence[tuple[str, str]]


@dataclass(eq=False)
class Findings:
    """The verdicts on one program and one set of inputs.

    `rows` go by the ops that were judged, those of called functions included; `owners` names the node of `program`
    that each is, or is inside of. `blamed` overrides the first row at fault. `failure` is a sentence on what is wrong.
    """

    program: Program
    sides: Sides
    rows: list[Row]
    owners: Sequence[str]
    replay: Replay | None = None
    blamed: Node | None = None
    failure: str = ""
    unknown: str = ""  # A sentence on what could not be compared. With one, the comparison is not `ok`.
    remarks: list[str] = field(default_factory=list)
    watching_broke: bool = False  # Whether the exposed run went wrong where the untouched one did not.
    unjudged: Callable[[], None] | None = None  # It fills in `rows`, where that was put off.
    outcome: Outcome | None = None
    culprit: Culprit | None = None
    counterparts: Mapping[str, str] | None = None  # Where the replay is of a module: its node for each aligned one.

    @property
    def first_fault(self) -> Row | None:
        return next((row for row in self.rows if row.is_fault), None)

    @property
    def first_mismatch(self) -> Node | None:
        if self.blamed is None and (row := self.first_fault):
            return self.original(row.node)
        return self.blamed

    @property
    def all_remarks(self) -> list[str]:
        is_slight = self.first_fault and self.outcome is not None and self.outcome.ok and self.counterparts is None
        return [*self.remarks, *(["On these inputs the outputs alone would not show it."] if is_slight else [])]

    def original(self, node: Node) -> Node:
        """The user's own node, for an inlined or rewired copy of it."""
        return next((each for each in self.program.entry.walk() if each.name == original_name(node.name)), node)

    def by_node(self) -> list[Row]:
        """A row for each node of `program`."""
        owned: dict[str, list[Row]] = {}
        for owner, row in zip(self.owners, self.rows, strict=True):
            owned.setdefault(owner, []).append(row)
        return [_summed_up(node, owned.get(node.name, [])) for node in self.program.nodes]


def unobserved(node: Node, verdict: str = "not observed") -> Row:
    return Row(node, verdict, cells=_declared(node))


def _summed_up(node: Node, rows: Sequence[Row]) -> Row:
    if not rows:
        return unobserved(node)
    if rows[0].node.name == node.name:
        return rows[0]
    worst = min(rows, key=mildness)
    last = next((row for row in reversed(rows) if "accumulated" in row.cells), worst)
    drift = {name: cell for name, cell in last.cells.items() if name.startswith("accumulated")}
    note = f"in {original_name(worst.node.name)} ({worst.node.op}): {worst.note}" if worst.note else ""
    return Row(node, worst.verdict, note, {**worst.cells, **drift, **_declared(node)})


def mildness(row: Row) -> tuple[int, float]:
    """Sorts the worst verdict first, then the worst error, and keeps faults in their order."""
    return (0, 0) if row.is_fault else (VERDICTS.index(row.verdict), -row.cells.get("relative", 0))


def _declared(node: Node) -> dict[str, Any]:
    cells, type = identify(node, ()), node.outputs[0].type if node.outputs else None
    if isinstance(type, TensorType):
        cells.update(shape=None if type.is_dynamic else type.shape, dtype=type.dtype)
    return cells
