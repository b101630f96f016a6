"""A slider over pass dumps.

The workspace's `result` is a `FoundPass`, a list of programs, or the list that `_dumps.dumps_of` makes of a log or of
XLA's folder. Prefer the last to `load_all`, which parses every dump first and leaves out those that it cannot read.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import irrun
from irrun import Diff, FoundPass, IrrunError, Program
from irrun._formats.dumps.model import LazyProgram, context_of
from irrun._support.text import count, escape, shorten

from .._dumps import Dump, dumps_of
from .._opener import Opener
from .._pane import call
from .._sides import Sides
from .._workspace import Workspace

_REMEMBERED = 4
_MOST_LISTED = 40


class PassesPane(Opener):
    """`dumps` has them all, and `index` is the one that is shown."""

    kind, title = "passes", "Passes"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        found = self._found = workspace.result if isinstance(workspace.result, FoundPass) else None
        self.dumps = dumps_of(workspace.result)
        self._blamed = _place_of(found, self.dumps)
        self._diff: tuple[int, Diff] | None = None
        self._sides = functools.lru_cache(_REMEMBERED)(self._sides_of)
        troubled = (index for index, dump in enumerate(self.dumps) if dump.failed)
        changed = (index for index, dump in enumerate(self.dumps) if dump.changed)
        self.push(
            dumps=[_described(dump) for dump in self.dumps],
            index=next(troubled, next(changed, 0)) if self._blamed is None else self._blamed,
            blamed=self._blamed,
            paired=bool(found is not None and found.before and found.after),
            finding=None if found is None else _finding(found),
            compared=None,
        )

    @classmethod
    def fits(cls, workspace: Workspace) -> bool:
        return isinstance(workspace.result, FoundPass | list | tuple)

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
        return self._sides(index).graphs.described()

    @call(lane="graphs")
    def picture(self, index: int, side: int, focus: list[int]) -> str:
        return self._sides(index).graphs.sides[side].svg(focus)

    @call(lane="text", latest=True)
    def lines(self, index: int, gap: list[int] | None = None, whole: bool = False) -> dict[str, Any]:
        return self._sides(index).lines(gap, whole=whole)

    @call(lane="compare", latest=True)
    def compare(self, index: int) -> None:
        """Run the dump and the one before on the engine."""
        sides = self._sides(index)
        if sides.before is None:
            raise IrrunError("No earlier dump holds this program.")
        diff = irrun.diff(self._fed(sides.before.program()), sides.after.program())
        self._diff = index, diff
        self._sides.cache_clear()
        self.push(compared={"index": index, "verdict": diff.verdict, "summary": diff.summary})

    @call(lane="open")
    def debug(self, index: int) -> None:
        program = self._fed(self._sides(index).after.program())
        self.open(self.dumps[index].title, program, self.workspace.backend)

    def static_html(self, *, whole: bool = False) -> str:
        found = "" if self._found is None else self._found._repr_html_()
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
        compared = self._sides(self.index).graphs
        graphs = compared.changes_html(None if whole else _MOST_LISTED) + compared.static_html()
        return f"{found}<p><b>{escape(title)}</b></p>{graphs}<table>{rows}</table>{rest}"

    def close(self) -> None:
        self.dumps, self._found, self._diff = [], None, None
        self._sides.cache_clear()
        super().close()

    def _fed(self, program: Program) -> Program:
        """With the user's own inputs, if there are any and they fit."""
        workspace, found = self.workspace, self._found
        given = workspace.program if workspace.has_program else None if found is None else found.before
        if given is not None and not given.inputs_generated and program.inputs_generated:
            with contextlib.suppress(IrrunError):
                return irrun.load(program, given._args)
        return program

    def _sides_of(self, index: int) -> Sides:
        dump, found, compared = self.dumps[index], self._found, self._diff
        before, after = context_of(dump).previous, context_of(dump).own
        if found is not None and index == self._blamed and found.before and found.after:
            # These have the caller's inputs, and the functions that a lone one calls.
            before = LazyProgram(before.text if before else found.before.to_text, LazyProgram.of(found.before).program)
            after = LazyProgram(
                after.text if context_of(dump).previous else found.after.to_text, LazyProgram.of(found.after).program
            )
        return Sides(before, after, compared[1] if compared and compared[0] == index else None)


def _place_of(found: FoundPass | None, dumps: list[Dump]) -> int | None:
    if found is None or not dumps or not found.outcome._failed:
        return None
    if not found._dumps:
        return len(dumps) - 1
    return next(
        (index for index, dump in enumerate(dumps) if found._place and context_of(dump).source == found._place), None
    )


def _finding(found: FoundPass) -> dict[str, Any]:
    message = found.outcome._headline() if found.outcome._failed else ""
    return {"title": found._title(), "reason": found.reason, "message": message, "named": bool(found)}


def _row(*cells: str) -> str:
    return "<tr>" + "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in cells) + "</tr>"


def _trouble(dump: Dump) -> str:
    return ", ".join(["failed"] * dump.failed + ["cut short"] * dump.cut)


def _described(dump: Dump) -> dict[str, Any]:
    """Without what is empty: there may be thousands."""
    facts = {
        "title": shorten(dump.title, 120),
        "of": shorten(dump.function, 120),
        "place": context_of(dump).place,
        "failed": dump.failed,
        "cut": dump.cut,
        "messages": [shorten(message, 600) for message in dump.messages],
    }
    return {name: fact for name, fact in facts.items() if fact} | {
        "since": context_of(dump).since,
        "changed": dump.changed,
    }
