"""Two texts of IR side by side. A pass renumbers every later value, so lines are paired by what they do."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress, count, groupby, product, zip_longest
from operator import ne
from typing import Any, NamedTuple

_NAME = re.compile(r"%[\w.$-]+|#loc\d*")
_DEFINED = re.compile(rf"(?:{_NAME.pattern})(?=:| = |(?:, %[\w.$-]+)+ = )")
# PyTorch and ONNX have no sign before a name. A word before a bracket is an op, whatever else is called so.
_BARE = re.compile(r'"[^"]*"|(?<![\w.])\w++(?![.=]| ?[(<\[])')
_ASSIGNED = re.compile(r'(?:\[[^]]*\] )?((?:\w++|"[^"]*")(?:, (?:\w++|"[^"]*"))*) = ')
_TOKEN = re.compile(r"[%#@]?[\w.$-]+|\s+|.")
_WORD = re.compile(r"[\w.$-]+")
_MOST_CELLS = 400_000_000  # Bits, in the table of a longest common subsequence.
_MOST_LIKENESSES = 400
_LONG_LINE = 2000
_LONG_PIECE = 240
_CONTEXT = 3
_PAGE = 300


class Row(NamedTuple):
    """`kind` is "same", "renamed", "changed", "removed" or "added". `old` and `new` count lines from 0."""

    kind: str
    old: int | None
    new: int | None

    @property
    def differs(self) -> bool:
        return self.kind not in ("same", "renamed")


class TextDiff:
    def __init__(self, before: str, after: str) -> None:
        self.before, self.after = before.splitlines(), after.splitlines()
        self.rows = list(_rows([line.strip() for line in self.before], [line.strip() for line in self.after]))

    @property
    def summary(self) -> str:
        kinds = Counter(row.kind for row in self.rows)
        said = [f"{kinds[kind]:,} {kind}" for kind in ("changed", "removed", "added") if kinds[kind]]
        if said:
            return f"Lines: {', '.join(said)}."
        return "Only the names of values differ." if kinds["renamed"] else "The text is the same."

    def page(self, start: int = 0, stop: int | None = None, *, whole: bool = False) -> list[dict[str, Any]]:
        """A few hundred rows for the browser. What is left out, and unless `whole` the unchanged lines, are gaps."""
        indices = range(len(self.rows))[start:stop]
        changed = [index for index in indices if self.rows[index].differs]
        near = {index + step for index in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
        wanted = [index for index in indices if whole or not changed or index in near]
        shown, items = set(wanted[:_PAGE]), list[dict[str, Any]]()
        for is_shown, stretch in groupby(indices, shown.__contains__):
            members = list(stretch)
            if is_shown or len(members) == 1:
                items += [self._shown(self.rows[index]) for index in members]
            else:
                differs = any(self.rows[index].differs for index in members)
                items.append({"gap": [members[0], members[-1] + 1], "differs": differs})
        return items

    def _shown(self, row: Row) -> dict[str, Any]:
        """Each side is its number, then unchanged and changed text by turns."""
        old, new = ("" if at is None else lines[at] for at, lines in ((row.old, self.before), (row.new, self.after)))
        sides = _pieces(old, new) if row.kind == "changed" else ([old], [new])
        old_side, new_side = (
            None if at is None else [at + 1, *map(_shortened, pieces)]
            for at, pieces in zip((row.old, row.new), sides, strict=True)
        )
        return {"kind": row.kind, "old": old_side, "new": new_side}


def common(first: Sequence[Hashable], second: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The places of a longest common subsequence, a row of the table at a time in the bits of an integer.

    difflib takes minutes on IR, whose lines repeat. Past a limit on memory, nothing is paired.
    """
    if len(first) * len(second) > _MOST_CELLS:
        return []
    places: dict[Hashable, int] = defaultdict(int)
    for index, item in enumerate(first):
        places[item] |= 1 << index
    everything = (1 << len(first)) - 1
    table = [everything]  # A bit is clear where that item of `first` makes the subsequence longer.
    for item in second:
        matched = table[-1] & places.get(item, 0)
        table.append(((table[-1] + matched) | (table[-1] - matched)) & everything)
    pairs, i, j = [], len(first), len(second)
    while i and j:
        if first[i - 1] == second[j - 1]:
            pairs.append((i := i - 1, j := j - 1))
        elif table[j] >> (i - 1) & 1:
            i -= 1
        else:
            j -= 1
    return pairs[::-1]


def _alike(first: Sequence[str], second: Sequence[str]) -> int:
    """How many items both begin with."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def _signed(lines: Sequence[str], signs: dict[str, str]) -> Sequence[str]:
    """With the values that the lines assign named as in MLIR. `signs` keeps the names alike between two texts."""
    targets = (match[1] for line in lines if (match := _ASSIGNED.match(line)))
    names = {name: signs.setdefault(name, f"%${len(signs)}") for each in targets for name in _BARE.findall(each)}
    return [_BARE.sub(lambda word: names.get(word[0], word[0]), line) for line in lines]


def _paired(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    head = _alike(old, new)
    ours, theirs = ([_NAME.sub("%", line) for line in lines[head:]] for lines in (old, new))
    tail = _alike(ours[::-1], theirs[::-1])
    middle = common(ours[: len(ours) - tail], theirs[: len(theirs) - tail])
    ends = [(len(old) - back, len(new) - back) for back in range(tail, 0, -1)]
    return [*((index, index) for index in range(head)), *((head + i, head + j) for i, j in middle), *ends]


def _rows(old: Sequence[str], new: Sequence[str]) -> Iterator[Row]:
    """A line is only renamed if it uses the same values: swapped operands are a change."""
    names: dict[str, str] = {}
    if not any(line.startswith(("%", "ROOT %")) for line in (*old, *new)):
        signs: dict[str, str] = {}
        old, new = _signed(old, signs), _signed(new, signs)

    def pair(i: int | None, j: int | None) -> Row:
        if i is None or j is None:
            return Row("added" if i is None else "removed", i, j)
        names.update(zip(_DEFINED.findall(old[i]), _DEFINED.findall(new[j]), strict=False))
        if old[i] == new[j]:
            return Row("same", i, j)
        renamed = _NAME.sub(lambda name: names.get(name[0], name[0]), old[i])
        return Row("renamed" if _without_places(renamed) == _without_places(new[j]) else "changed", i, j)

    last = -1, -1
    for i, j in [*_paired(old, new), (len(old), len(new))]:
        yield from (pair(*each) for each in _by_likeness(old, new, range(last[0] + 1, i), range(last[1] + 1, j)))
        if i < len(old):
            yield pair(i, j)
        last = i, j


def _by_likeness(
    old: Sequence[str], new: Sequence[str], ours: range, theirs: range
) -> Iterable[tuple[int | None, int | None]]:
    """The lines of a stretch that differs: the two that share most words are paired, then those on each side."""
    if not (ours and theirs) or len(ours) * len(theirs) > _MOST_LIKENESSES:
        return zip_longest(ours, theirs)
    words = [
        {at: set(_WORD.findall(lines[at][:_LONG_LINE])) for at in each} for lines, each in ((old, ours), (new, theirs))
    ]

    def likeness(pair: tuple[int, int]) -> float:
        first, second = words[0][pair[0]], words[1][pair[1]]
        return len(first & second) / (len(first | second) or 1)

    i, j = max(product(ours, theirs), key=likeness)
    above = _by_likeness(old, new, range(ours.start, i), range(theirs.start, j))
    return [*above, (i, j), *_by_likeness(old, new, range(i + 1, ours.stop), range(j + 1, theirs.stop))]


def _without_places(line: str) -> str:
    """Locations are defined after their uses, so their new names are not known in time."""
    return re.sub(r"#loc\d*", "", line)


def _pieces(old: str, new: str) -> tuple[list[str], list[str]]:
    if max(len(old), len(new)) > _LONG_LINE:
        head = _alike(old, new)
        tail = _alike(old[head:][::-1], new[head:][::-1])
        ours, theirs = ([line[:head], line[head : len(line) - tail], line[len(line) - tail :]] for line in (old, new))
        return ours, theirs
    tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    pairs = common(*tokens)
    return _by_turns(tokens[0], {i for i, _ in pairs}), _by_turns(tokens[1], {j for _, j in pairs})


def _by_turns(tokens: Sequence[str], same: set[int]) -> list[str]:
    pieces = [""]
    for index, token in enumerate(tokens):
        is_in_change = len(pieces) % 2 == 0
        is_between = token.isspace() and is_in_change and index + 1 not in same
        if (index not in same or is_between) != is_in_change:
            pieces.append("")
        pieces[-1] += token
    return pieces


def _shortened(piece: str) -> str:
    return piece if len(piece) <= _LONG_PIECE + 20 else f"{piece[: _LONG_PIECE // 2]} … {piece[-_LONG_PIECE // 2 :]}"
