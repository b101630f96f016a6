"""The program's text and the user's Python, a page at a time, with the ops that each line holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from .._graph.model import Node
from .._support.errors import IrrunError
from .._support.text import printable, shorten
from .._views.listings.ir import listing_of
from .._views.listings.listing import Listing
from .._views.listings.python import python_files, python_listing, title_of
from .subject import Subject

_PAGE = 100  # Rows.
_MOST_MARKS = 2000
_MOST_CHOICES = 200
_MOST_FILES = 500


class Sources:
    """A text goes by a number: 0 is the program's, and the Python `files` follow. Each is read when first shown."""

    def __init__(self, subject: Subject) -> None:
        assert subject.program is not None
        self._subject, self._program = subject, subject.program
        self._listings: dict[int, Listing] = {}
        self._unopened: set[int] = set()

    @cached_property
    def files(self) -> list[tuple[str, list[Node]]]:
        """Each path, with the ops that come from it."""
        return list(python_files(self._program).items())

    @property
    def titles(self) -> list[str]:
        return [shorten(title_of(*each)) for each in self.files[:_MOST_FILES]]

    def number_of(self, node: Node | None) -> int | None:
        """That of the op's Python file, if it has one."""
        return self._numbers.get(node.origin.file) if node else None

    def open_file(self, text: int) -> None:
        """Read a file that is not shown unasked. The user has seen its path."""
        self._listings[text], _ = python_listing(*self.files[text - 1], asked_for=True)
        self._unopened.discard(text)

    def page(self, text: int, number: int) -> list[list[Any]]:
        """For each row its line number, its text, and how many ops it has."""
        listing = self._listing(text)
        rows = range(len(listing.text))[number * _PAGE : (number + 1) * _PAGE]
        return [[listing.numbers[row], listing.text.line(row), len(listing.nodes_at(row))] for row in rows]

    def nodes_at(self, text: int, row: int) -> list[Node]:
        return self._listing(text).nodes_at(row)

    def nearest(self, nodes: Sequence[Node], current: Node | None) -> Node:
        """The one that is nearest to the current op, so as to stay in its layer."""
        positions = self._subject.positions
        here = positions[current.name] if current else 0
        return min(nodes, key=lambda node: abs(positions[node.name] - here))

    def around(self, text: int, node: Node | None, breakpoints: Iterable[str], faults: Sequence[str]) -> dict[str, Any]:
        """A text with the pages around an op, and the rows of the ops that are named in `breakpoints` and `faults`."""
        listing = self._listing(text)
        span = listing.spans.get(node) if node else None
        file = self.files[text - 1][0] if text else ""
        row = span.start if span else next((each.start for each in listing.spans.values()), 0)
        pages = {max(row - _PAGE // 3, 0) // _PAGE, (row + _PAGE // 3) // _PAGE}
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
            "breakpoints": self._rows(listing, sorted(breakpoints)),
            "faults": self._rows(listing, faults),
            "pages": {str(number): self.page(text, number) for number in pages},
        }

    def excerpt(self, node: Node, rows: int) -> str:
        """The ops within `rows` of one, to pass on: it has no file of the user's, no header and no comment."""
        listing = self._listing(0)
        if not (span := listing.spans.get(node)):
            return ""
        near = range(len(listing.text))[max(span.start - rows, 0) : span.start + rows + 1]
        return "\n".join(
            f"{'▶' if row == span.start else ' '} {listing.numbers[row]:>5}  {listing.text.line(row)}"
            for row in filter(listing.nodes_at, near)
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {file: number for number, (file, _) in enumerate(self.files, 1)}

    def _listing(self, text: int) -> Listing:
        if not 0 <= text <= len(self.files):
            raise IrrunError(f"The program has no text number {text}.")
        if text == 0 and text not in self._listings:
            self._listings[text] = listing_of(self._program)
        elif text not in self._listings:
            self._listings[text], can_be_opened = python_listing(*self.files[text - 1])
            if can_be_opened:
                self._unopened.add(text)
        return self._listings[text]

    def _rows(self, listing: Listing, names: Sequence[str]) -> list[int]:
        nodes = (self._subject.node(name) for name in names[:_MOST_MARKS] if name in self._subject.positions)
        return sorted({listing.spans[node].start for node in nodes if node in listing.spans})

    def _choices(self, nodes: list[Node], node: Node) -> dict[str, Any] | None:
        """The ops that share a line, around the current one."""
        if len(nodes) < 2 or node not in nodes:
            return None
        first = max(nodes.index(node) - _MOST_CHOICES // 2, 0)
        shown = enumerate(nodes[first : first + _MOST_CHOICES], first + 1)
        positions = self._subject.positions
        ops = [[positions[each.name], f"{n} of {len(nodes)}: {shorten(each.name, 32)}"] for n, each in shown]
        return {"ops": ops, "chosen": positions[node.name]}
