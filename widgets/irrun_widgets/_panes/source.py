"""The program's text beside the user's Python.

Lines go to the browser only as replies to calls. They are never state, which a notebook may save with its widgets.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from irrun import IrrunError, Node
from irrun._support.text import escape, printable, shorten
from irrun._views.drawing.marks import WORTH_A_VISIT
from irrun._views.listings.ir import listing_of
from irrun._views.listings.listing import Listing
from irrun._views.listings.python import python_files, python_listing, title_of

from .._pane import Pane, call
from .._workspace import Workspace

_PAGE = 100  # Rows.
_MOST_MARKS = 2000
_MOST_CHOICES = 200
_MOST_FILES = 500
_STATIC_ROWS = 20  # On each side of the current op.


class SourcePane(Pane):
    """A text goes by a number: 0 is the program's, and the Python files follow."""

    kind, title = "source", "Source"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._listings: dict[int, Listing] = {}
        self._unopened: set[int] = set()
        self._revision = 0
        self.follow("selected", lambda: self.push(position=workspace.position))
        self.follow("breakpoints verdicts culprits", self._marks_changed)

    @call(lane="source", latest=True)
    def locate(self, file: int = 0) -> dict[str, Any]:
        """Both texts, around the selected op. If it has no Python line, `file` stays."""
        node = self.workspace.node
        number = self._numbers.get(node.origin.file, file) if node else file
        return {"ir": self._side(0, node), "python": self._side(number or 1, node) if self._files else None}

    @call(lane="source")
    def files(self) -> list[str]:
        return [shorten(title_of(*each)) for each in self._files[:_MOST_FILES]]

    @call(lane="source")
    def look_at(self, text: int) -> dict[str, Any]:
        return self._side(text, self.workspace.node)

    @call(lane="source")
    def open_file(self, text: int) -> dict[str, Any]:
        """The user has seen the path, and asks for it."""
        self._listings[text], _ = python_listing(*self._files[text - 1], asked_for=True)
        self._unopened.discard(text)
        return self.look_at(text)

    @call(lane="source")
    def page(self, text: int, number: int) -> list[list[Any]]:
        """For each row its line number, its text, and how many ops it has."""
        listing = self._listing(text)
        rows = range(len(listing.text))[number * _PAGE : (number + 1) * _PAGE]
        return [[listing.numbers[row], listing.text.line(row), len(listing.nodes_at(row))] for row in rows]

    @call(lane="source")
    def click(self, text: int, row: int) -> None:
        """Selects the line's op that is nearest to the current one, so as to stay in the layer; again, its next."""
        if nodes := self._listing(text).nodes_at(row):
            here = self.workspace.node
            node = nodes[(nodes.index(here) + 1) % len(nodes)] if here in nodes else self._nearest(nodes)
            self.workspace.select(node.name)

    @call()
    def choose(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name)

    @call(lane="source")
    def toggle_breakpoint(self, text: int, row: int) -> None:
        workspace, nodes = self.workspace, self._listing(text).nodes_at(row)
        marked = [node for node in nodes if node.name in workspace.breakpoints]
        for node in marked or ([self._nearest(nodes)] if nodes else []):
            workspace.toggle_breakpoint(node.name)

    def static_html(self, *, whole: bool = False) -> str:
        """Only the program's ops: no file of the user's, nor a header or a comment, goes into what is passed on."""
        node = self.workspace.node
        if not whole or node is None or not (span := (listing := self._listing(0)).spans.get(node)):
            return ""
        near = range(len(listing.text))[max(span.start - _STATIC_ROWS, 0) : span.start + _STATIC_ROWS + 1]
        rows = filter(listing.nodes_at, near)
        lines = (
            f"{'▶' if row == span.start else ' '} {listing.numbers[row]:>5}  {listing.text.line(row)}" for row in rows
        )
        text = escape("\n".join(lines))
        return f'<p>{escape(node.describe())}</p><pre style="white-space:pre;overflow-x:auto">{text}</pre>'

    def close(self) -> None:
        super().close()
        self._listings = {}
        vars(self).pop("_files", None)

    @cached_property
    def _files(self) -> list[tuple[str, list[Node]]]:
        return list(python_files(self.workspace.program).items())

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {file: number for number, (file, _) in enumerate(self._files, 1)}

    def _listing(self, text: int) -> Listing:
        if not 0 <= text <= len(self._files):
            raise IrrunError(f"The program has no text number {text}.")
        if text == 0 and text not in self._listings:
            self._listings[text] = listing_of(self.workspace.program)
        elif text not in self._listings:
            self._listings[text], can_be_opened = python_listing(*self._files[text - 1])
            self._unopened |= {text} if can_be_opened else set()
        return self._listings[text]

    def _nearest(self, nodes: list[Node]) -> Node:
        positions, here = self.workspace.positions, self.workspace.position or 0
        return min(nodes, key=lambda node: abs(positions[node.name] - here))

    def _side(self, text: int, node: Node | None) -> dict[str, Any]:
        workspace, listing = self.workspace, self._listing(text)
        span = listing.spans.get(node) if node else None
        file = self._files[text - 1][0] if text else ""
        row = span.start if span else next((each.start for each in listing.spans.values()), 0)
        pages = {max(row - _PAGE // 3, 0) // _PAGE, (row + _PAGE // 3) // _PAGE}
        faults = [name for name, verdict in workspace.verdicts.items() if verdict in WORTH_A_VISIT]
        return {
            "text": text,
            "title": shorten(listing.title),
            "path": printable(file[:1000]),
            "note": listing.note,
            "openable": text in self._unopened,
            "count": len(listing.text),
            "digits": len(str(listing.numbers[-1])),
            "row": row,
            "span": [span.start, span.stop] if span else None,
            "choices": self._choices(listing.nodes_at(row), node) if node and span else None,
            "breakpoints": self._rows(listing, sorted(workspace.breakpoints)),
            "faults": self._rows(listing, [*workspace.blamed, *faults]),
            "pages": {str(number): self.page(text, number) for number in pages},
        }

    def _rows(self, listing: Listing, names: list[str]) -> list[int]:
        workspace = self.workspace
        nodes = (workspace.nodes[workspace.positions[n]] for n in names[:_MOST_MARKS] if n in workspace.positions)
        return sorted({listing.spans[node].start for node in nodes if node in listing.spans})

    def _choices(self, nodes: list[Node], node: Node) -> dict[str, Any] | None:
        if len(nodes) < 2 or node not in nodes:
            return None
        index = nodes.index(node)
        first = max(index - _MOST_CHOICES // 2, 0)
        shown = enumerate(nodes[first : first + _MOST_CHOICES], first + 1)
        positions = self.workspace.positions
        ops = [[positions[each.name], f"{n} of {len(nodes)}: {shorten(each.name, 32)}"] for n, each in shown]
        return {"ops": ops, "chosen": positions[node.name]}

    def _marks_changed(self) -> None:
        self._revision += 1
        self.push(marks=self._revision)
