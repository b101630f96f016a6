"""Which groups are open. Only what is on show is ever laid out, so this keeps the number of boxes small."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .groups import SHORTEST_RUN, Group, twins
from .index import Index
from .marks import WORTH_A_VISIT, Marks

MOST_BOXES = 300
_TOO_FEW_BOXES = 4
_MOST_TWINS_APART = 8
_ROOM_ON_OPENING = 24


class Folding:
    """The set of open groups.

    A repeat is never itself in `opened`: it is split around the twins that are open, faulty or `current`.
    """

    def __init__(self, index: Index, marks: Marks) -> None:
        self.index, self.current = index, -1
        self.opened = {index.root}
        self.mark(marks)

    def mark(self, marks: Marks) -> None:
        self.marks = marks
        self._ranks = [marks.rank(node) for node in self.index.nodes]
        self._worst: dict[tuple[int, int], int] = {}

    def worst(self, start: int, stop: int) -> int:
        """The first op with the worst mark."""
        if (start, stop) not in self._worst:
            self._worst[start, stop] = self._ranks.index(min(self._ranks[start:stop]), start)
        return self._worst[start, stop]

    def is_faulty(self, group: Group) -> bool:
        return self.marks.of(self.index.nodes[self.worst(group.start, group.stop)]) in WORTH_A_VISIT

    def pieces(self, repeat: Group) -> list[Group]:
        """The twins that are shown by themselves, and smaller repeats of the rest; nothing if it is one box."""
        faulty = filter(self.is_faulty, repeat.children) if self.is_faulty(repeat) else ()
        apart = {*itertools.islice(faulty, _MOST_TWINS_APART)}
        apart.update(twin for twin in repeat.children if twin in self.opened or self.current in twin)
        found: list[Group] = []
        for is_apart, stretch in itertools.groupby(repeat.children if apart else (), apart.__contains__):
            members = list(stretch)
            found += members if is_apart else [twins(members)]
        return found

    def shown(self, group: Group) -> Iterator[tuple[Group, bool]]:
        """All that is on show inside `group`, and whether each is open."""
        for child in self.pieces(group) if group.kind == "repeat" else group.contents():
            is_open = bool(self.pieces(child)) if child.kind == "repeat" else child in self.opened
            yield child, is_open
            if is_open:
                yield from self.shown(child)

    def boxes(self) -> int:
        return sum(2 * (group.kind == "holder") if is_open else 1 for group, is_open in self.shown(self.index.root))

    def shows(self, position: int) -> bool:
        return self.opened.issuperset(_path(self.index.root, self.index.host(position)))

    def begin(self, focus: Sequence[int], limit: int) -> None:
        """Open the groups that hold `focus`, then as many others as fit in `limit` boxes."""
        root, ops = self.index.root, len(self.index.nodes) - len(self.index.inlined)
        if ops <= limit * 3 // 2:  # Hiding ops is not worth a slightly shorter picture.
            limit = 2 * ops  # An op with regions takes two boxes.
        boxes = self.boxes()
        for position in focus:
            path = [group for group in _path(root, self.index.host(position)) if group not in self.opened]
            cost = sum(_cost(group) + 2 for group in path)  # Opening a twin may split its repeat in two.
            if position == focus[0] or boxes + cost <= MOST_BOXES:
                self.opened.update(path)
                boxes += cost
        while (boxes := self.boxes()) <= _TOO_FEW_BOXES:  # Such as a main function that only calls another.
            largest = max(self._closed(root), key=lambda group: group.size, default=None)
            if largest is None or boxes + _cost(largest) > MOST_BOXES:
                break
            self._open(largest)
        if focus:
            self._open_nearest(root, limit - boxes, focus[0])
        else:
            room = self._open_evenly(root, limit - boxes, SHORTEST_RUN)  # A small fusion's box says what is in it.
            self._open_evenly(root, room, 0)

    def reveal(self, position: int, limit: int) -> None:
        """Open the way to an op and a little around it, and fold what is far from it down to `limit` boxes."""
        position = self.index.host(position)
        path = [group for group in _path(self.index.root, position) if group not in self.opened]
        for group in path:
            self._open_like_twin(group)
        self.opened.update(path)
        if path:
            self._open_nearest(path[0], _ROOM_ON_OPENING - sum(map(_cost, path)), position)
            self._trim(limit, position)

    def unfold(self, group: Group) -> Group:
        """Open a group, and give it. Of a repeat that is the worst twin, or else the nearest to an open one."""
        if group.kind == "repeat":
            worst = self.worst(group.start, group.stop)
            family = self._family(group.children[0])
            follows = any(twin in self.opened and twin.start >= group.stop for twin in family)
            faulty = [twin for twin in group.children if worst in twin and self.is_faulty(twin)]
            group = faulty[0] if faulty else group.children[-1 if follows else 0]
        if not self._open_like_twin(group):
            self._open_evenly(group, _ROOM_ON_OPENING - _cost(group), SHORTEST_RUN)
        self.opened.add(group)
        self._trim(MOST_BOXES, group.start)
        return group

    def fold(self, group: Group) -> None:
        self.opened -= {each for each, _ in self.shown(group)} | ({group} - {self.index.root})

    def _family(self, group: Group) -> Sequence[Group]:
        """A twin and all its twins."""
        parent = self.index.root
        while group not in parent.contents():
            parent = next(child for child in parent.contents() if group.start in child)
        return parent.children if parent.kind == "repeat" else ()

    def _open_like_twin(self, group: Group) -> bool:
        """A layer is shown once, so a twin opens as the last one was, and that folds unless it holds the selection."""
        others = [twin for twin in self._family(group) if twin in self.opened and twin is not group]
        for twin in others:
            self._mirror(twin, group)
            if self.current not in twin:
                self.fold(twin)
        return bool(others)

    def _mirror(self, old: Group, new: Group) -> None:
        for theirs, ours in zip(old.contents(), new.contents(), strict=False):
            if theirs.kind == ours.kind and (theirs in self.opened or theirs.kind == "repeat"):
                self.opened.update([ours] * (ours.kind != "repeat"))
                self._mirror(theirs, ours)

    def _trim(self, limit: int, position: int) -> None:
        spare = [group for group in self.opened if position not in group and group is not self.index.root]
        for group in sorted(spare, key=lambda each: (self.current in each, -_distance(each, position), each.size)):
            if self.boxes() <= limit:
                break
            self.fold(group)

    def _open(self, group: Group) -> Group:
        group = group.children[0] if group.kind == "repeat" else group
        self.opened.add(group)
        return group

    def _closed(self, group: Group) -> Iterator[Group]:
        """What may open without being asked to, which a second twin may not."""
        for child in group.contents():
            if child in self.opened:
                yield from self._closed(child)
            elif child.kind == "repeat" and self.pieces(child):
                yield from (each for twin in child.children if twin in self.opened for each in self._closed(twin))
            elif child.children and not child.opens_on_demand:
                yield child

    def _open_nearest(self, within: Group, room: int, position: int) -> None:
        def entry(group: Group) -> tuple[int, int, Group]:
            return _distance(group, position), group.start, group

        queue = sorted(map(entry, self._closed(within)))
        while queue and _cost(queue[0][2]) <= room:
            *_, group = heapq.heappop(queue)
            room -= _cost(group)
            for child in self._closed(self._open(group)):
                heapq.heappush(queue, entry(child))

    def _open_evenly(self, within: Group, room: int, smallest_holder: int) -> int:
        """Level by level. Groups of one size are likely of one kind, so they open together or not at all.

        Returns the room that is left.
        """
        level = list(self._closed(within))
        while level:
            alike = defaultdict(list)
            for group in level:
                if group.kind != "holder" or group.size >= smallest_holder:
                    alike[group.size].append(group)
            level = []
            for _, groups in sorted(alike.items(), reverse=True):
                if (cost := sum(map(_cost, groups))) <= room:
                    room -= cost
                    level += [child for group in groups for child in self._closed(self._open(group))]
        return room


def _path(group: Group, position: int) -> Iterator[Group]:
    """The groups that have to be open for an op to be seen."""
    for child in group.contents():
        if child.children and child.start + (child.kind == "holder") <= position < child.stop:
            yield from [child] * (child.kind != "repeat")
            yield from _path(child, position)


def _cost(group: Group) -> int:
    """How many boxes opening it adds."""
    if group.kind == "repeat":
        return _cost(group.children[0]) + 1
    return len(group.contents()) + (1 if group.kind == "holder" else -1)


def _distance(group: Group, position: int) -> int:
    return max(group.start - position, position - group.stop + 1)
