"""A slider over pass dumps."""

from __future__ import annotations

from typing import Any

from irrun import IrrunError
from irrun._frontend import Dump, Pipeline, Subject, count, escape

from .._frame import Opener
from .._pane import call
from .._static import changes_html, graphs_html
from .._workspace import Workspace

_MOST_LISTED = 40


class PassesPane(Opener):
    """`dumps` has them all, and `index` is the one that is shown."""

    kind, title, shows = "passes", "Passes", ("FoundPass", "dumps")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._pipeline = Pipeline(workspace.subject)
        self.push(**self._pipeline.described(), index=self._pipeline.first, compared=None)

    @property
    def dumps(self) -> list[Dump]:
        return self._pipeline.dumps

    @property
    def index(self) -> int:
        return self.state["index"]

    @call()
    def select(self, index: int) -> None:
        if not 0 <= index < len(self.dumps):
            raise IrrunError(f"There is no dump at {index}: they run from 0 to {len(self.dumps) - 1}.")
        self.push(index=index)

    @call(lane="graphs", latest=True)
    def graphs(self, index: int) -> dict[str, Any]:
        return self._pipeline.sides(index).graphs.described()

    @call(lane="graphs")
    def picture(self, index: int, side: int, focus: list[int]) -> str:
        return self._pipeline.sides(index).graphs.sides[side].svg(focus)

    @call(lane="text", latest=True)
    def lines(self, index: int, gap: list[int] | None = None, whole: bool = False) -> dict[str, Any]:
        return self._pipeline.sides(index).lines(gap, whole=whole)

    @call(lane="compare", latest=True)
    def compare(self, index: int) -> None:
        """Run the dump and the one before on the engine."""
        diff = self._pipeline.compare(index)
        self.push(compared={"index": index, "verdict": diff.verdict, "summary": diff.summary})

    @call(lane="open")
    def debug(self, index: int) -> None:
        self.open(self.dumps[index].title, Subject(self._pipeline.program(index), self.workspace.subject.backend))

    def static_html(self, *, whole: bool = False) -> str:
        found = "" if self._pipeline.found is None else self._pipeline.found._repr_html_()
        if not self.dumps:
            return found
        notable = [(at, dump) for at, dump in enumerate(self.dumps) if dump.changed is not False or _trouble(dump)]
        shown = notable if whole else notable[:_MOST_LISTED]
        rows = "".join(_row(f"{at + 1:,}", each.title, each.function, _trouble(each)) for at, each in shown)
        dump = self.dumps[self.index]
        title = " ".join(filter(None, (f"Dump {self.index + 1:,} of {len(self.dumps):,}:", dump.title, _trouble(dump))))
        rest = f"<p>{count(len(self.dumps) - len(shown), 'other dump')} not listed.</p>" * (
            len(shown) < len(self.dumps)
        )
        sides = self._pipeline.sides(self.index)
        graphs = changes_html(sides, None if whole else _MOST_LISTED) + graphs_html(sides)
        return f"{found}<p><b>{escape(title)}</b></p>{graphs}<table>{rows}</table>{rest}"

    def close(self) -> None:
        self._pipeline.close()
        super().close()


def _row(*cells: str) -> str:
    return "<tr>" + "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in cells) + "</tr>"


def _trouble(dump: Dump) -> str:
    return ", ".join(["failed"] * dump.failed + ["cut short"] * dump.cut)
