"""Pair the values of a quantized program with those of its float original, and find the layers that are at fault.

The walk goes through the quantized program. A value that is a float one, up to the noise of its own ops, is paired with
that and replaced by it, so no error is passed on. A value without a counterpart is no fault if one that follows from it
has a counterpart before the next layer of weights begins.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..._dialects.quantization import Grid
from ..._graph.dataflow import Op, Pair, Slot, downstream, upstream
from ..._graph.ops import info
from ..._graph.types import is_float, is_integer
from ..._support.errors import RunError
from ..budgets import unit
from ..metrics import Errors, distance, index_of, magnitude, measure, typical
from .flow import MOST_LAYERS, Flow, clamps, converts, kind_of, quantizes, read_by_value
from .grids import Key, key_of
from .isolated import Isolated, arranged
from .noise import noise_covering, unexplained
from .ranges import Range, range_faults, range_of

_SAMPLE = 1024
_ALIKE = 0.5  # A correlation.


@dataclass(frozen=True)
class LayerFault:
    """`pair` has the float value first. `suspects` are ops of the float program, and `op` is one of the quantized."""

    pair: Pair
    suspects: Sequence[Op]
    op: Op | None
    cause: str
    grids_read: frozenset[Key] = frozenset()


@dataclass(frozen=True)
class _Unpaired:
    """What is known of a value without a counterpart.

    `sources` are the float values that it is computed from, by ops that include `layers` of weights. `meant` are those
    that it may have been meant to be.
    """

    sources: frozenset[Slot] = frozenset()
    layers: int = 0
    meant: Sequence[Slot] = ()


@dataclass(eq=False)
class Layers:
    """The verdict on a quantized program. `inputs` and `results` pair the slots of `floats` with those of `quantized`.

    Once made, `pairs` gives the float counterpart of each quantized slot that has one, and `noisy` those of them that
    their own ops left inexact. `faults` are in order, and `gaps` say what could not be judged.
    """

    floats: Flow
    quantized: Flow
    inputs: Sequence[Pair]
    results: Sequence[Pair]
    faults: list[LayerFault] = field(default_factory=list, init=False)
    gaps: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._run = Isolated(self.floats, self.quantized)
        self.pairs = self._run.pairs
        self.pairs.update((new, old) for old, new in self.inputs if self.quantized.holds_floats(new))
        self._unpaired: dict[Slot, _Unpaired] = {}
        self._slack: dict[Slot, float] = {}  # By float value: the noise within which it was taken for a counterpart.
        self._ranges: list[Range] = []
        self._swamped: list[Slot] = []  # Scores whose range is that of the mask in them.
        self._position = 0
        try:
            with np.errstate(all="ignore"):
                self._walk()
        except RunError as error:
            self.gaps.append(f"The quantized program fails on the float one's values. {error}")
        self.faults = self._with_ranges(self.faults)

    def errors(self, old: Slot, new: Slot) -> Errors:
        """The `Errors` of a value in the quantized program's own run, with all that came before it."""
        actual = np.asarray(self._run.real(new, self.quantized.values[new]))
        exact = np.asarray(self.floats.values[old])
        return measure(actual, arranged(exact, actual.shape) if exact.size == actual.size else exact)

    @property
    def summary(self) -> str:
        """Sentences on what all the noise does to the results, for a program without faults."""
        snrs = [self.errors(*pair).snr for pair in self.results if isinstance(self.floats.values[pair[0]], np.ndarray)]
        if (worst := min(snrs, default=np.inf)) == np.inf:
            return "Quantization leaves the results as they were."
        result = "worst result" if len(snrs) > 1 else "result"
        said = f"The differences are those of quantization: the {result} has a signal-to-noise ratio of {worst:.0f} dB."
        if self._swamped:
            others = f", and of {len(self._swamped) - 1} more," * (len(self._swamped) > 1)
            said += (
                f" The steps of {self._swamped[0].name}{others} are larger than the scores that a softmax reads there."
            )
        return said

    def _walk(self) -> None:
        for op in self.quantized.graph.ops:
            if self.quantized.varying.isdisjoint(op.outputs):
                continue
            self._position = op.position
            if self.quantized.has_weights(op):
                for slot in read_by_value(op):
                    while slot in self._unpaired and self._unpaired[slot].layers and self._settle(slot):
                        pass
                    if slot in self._unpaired and self._unpaired[slot].layers == MOST_LAYERS and not self.gaps:
                        self.gaps.append(
                            f"From {op} on, no value has a float counterpart, so a step cannot be told from a fault."
                        )
            self._visit(op)
            self._run.release(op)
        self._position += 1
        for old, new in self.results:
            while not self._is_right(old, new) and new in self._unpaired and self._settle(new):
                pass
            if not self._is_right(old, new):
                self._blame(old, new)

    def _visit(self, op: Op) -> None:
        """Compute an op, and seek a counterpart for each of its results."""
        self._run.compute(op)
        read = read_by_value(op)
        earlier = [self._unpaired[slot] for slot in read if slot in self._unpaired]
        sources = frozenset(self.pairs[slot] for slot in read if slot in self.pairs)
        sources = sources.union(*(each.sources for each in earlier))
        layers = max((each.layers for each in earlier), default=0) + self.quantized.has_weights(op)
        for slot in op.outputs:
            self._unpaired[slot] = _Unpaired(sources, layers)
            if self._stands_for_numbers(slot, sources):
                self._seek(op, slot, is_doubted=any(each.meant for each in earlier))

    def _seek(self, op: Op, slot: Slot, is_doubted: bool) -> None:
        """Pair a result with its counterpart, or blame it, or leave it to later ops.

        It `is_doubted` if it follows from a value for which no counterpart was found.
        """
        known, size = self._unpaired[slot], np.size(self.quantized.values[slot])
        near = [old for old in self.floats.following(known.sources) if self._sizes.get(old) == size]
        others = [old for old in near if old not in known.sources]
        twins = [] if is_doubted else [old for old in near if self._is_twin(old, slot)]
        if twins:
            misread = self._run.misread(op)
            if not misread and not converts(op) and not known.sources.isdisjoint(self._swamped):
                self._pair(self._guess(slot, twins), slot)  # Nothing is left of its operand to judge it by.
                return
            if not misread and self._pair_with_nearest(slot, twins, is_twin=True):
                return
            if not self._pair_with_nearest(slot, [old for old in others if old not in twins]):  # As with a folded norm.
                self._blame(self._guess(slot, twins), slot, self._misreading(op, *misread) if misread else "")
        elif not self._pair_with_nearest(slot, near) and others and not (is_doubted and converts(op)):
            self._unpaired[slot] = replace(known, meant=others)

    def _stands_for_numbers(self, slot: Slot, sources: frozenset[Slot]) -> bool:
        """Whether it may have a counterpart. Sizes need none, and integers without a known grid can have none."""
        value = self.quantized.values[slot]
        if not isinstance(value, np.ndarray) or not value.size or slot.op is None:
            return False
        if slot in self._run.grids or (is_float(value.dtype) and value.itemsize > 1):
            return kind_of(slot.op) not in ("quantize", "choose_qparams") or slot in self._run.grids
        return bool(sources) and value.dtype in (np.int64, bool) and not info(slot.op.node).tied_to_type

    @cached_property
    def _sizes(self) -> dict[Slot, int]:
        values = self.floats.values
        return {slot: value.size for slot in self.floats.varying if isinstance(value := values.get(slot), np.ndarray)}

    @cached_property
    def _narrowest(self) -> np.dtype:
        dtypes = {
            self.quantized.values[slot].dtype for slot in self.quantized.varying if self.quantized.holds_floats(slot)
        }
        return max((each for each in dtypes if each.itemsize > 1), key=unit, default=np.dtype("float32"))

    def _is_twin(self, old: Slot, new: Slot) -> bool:
        """Whether the same op makes both of the same operands. A conversion's twin is what it converts."""
        op, sources = new.op, self._unpaired[new].sources
        assert op is not None
        if converts(op):
            return old is self.pairs.get(op.inputs[0])
        if not old.op or old in sources or (kind_of(old.op), old.index) != (kind_of(op), new.index):
            return False
        indirect = (slot for slot in read_by_value(op) if slot in self._unpaired and self._unpaired[slot].sources)
        if not sources or not sources.issubset(old.op.inputs) or any(indirect):
            return False
        return np.shape(self.floats.values[old]) == np.shape(self.quantized.values[new])

    def _samples(self, slot: Slot, olds: Iterable[Slot]) -> Iterator[tuple[Slot, np.ndarray, np.ndarray]]:
        """For each of `olds`, the same few elements of the slot and of that."""
        content = np.atleast_1d(self._run.content(slot))
        offsets = np.linspace(0, content.size - 1, min(content.size, _SAMPLE), dtype=int)
        places = np.unravel_index(offsets, content.shape)
        actual = self._run.real(slot, content[places]).astype(np.float64)
        for old in olds:
            exact = arranged(self.floats.values[old], content.shape)[places]
            yield old, actual, self._in_range(exact, slot).astype(np.float64)

    def _in_range(self, exact: np.ndarray, slot: Slot) -> np.ndarray:
        grid = self._run.grids.get(slot)
        return np.clip(exact, grid.low, grid.high) if grid else exact

    def _pair_with_nearest(self, slot: Slot, olds: Sequence[Slot], is_twin: bool = False) -> bool:
        """Pair a slot with the nearest of `olds`, if quantization accounts for the difference."""
        apart = {}
        for old, actual, exact in self._samples(slot, olds):
            off = float(distance(actual, exact).sum())
            if is_twin or off <= magnitude(exact).sum():
                apart[old] = off
        if not apart:
            return False
        least = min(apart.values())
        nearest = [old for old in apart if apart[old] == least]
        old = nearest[0] if len(nearest) == 1 else min(nearest, key=lambda each: self._apart(each, slot))
        noise = self._noise_between(old, slot)
        if noise is None:
            return False
        if not is_twin:
            self._slack[old] = max(noise, self._slack.get(old, 0))
        self._pair(old, slot)
        if grid := self._run.grids.get(slot):
            self._note_range(self.pairs[slot], slot, grid)
        return True

    def _note_range(self, old: Slot, new: Slot, grid: Grid) -> None:
        exact = self.floats.values[old]
        self._ranges.append(range_of((old, new), exact, grid))
        is_masked = any(kind_of(op) == "softmax" for op in self.floats.graph.readers.get(old, ()))
        if is_masked and grid.step > typical(exact) > 0:
            self._swamped.append(old)

    def _apart(self, old: Slot, new: Slot) -> tuple[float, bool]:
        """For values that a sample does not tell apart: the whole distance, then whether it takes another shape."""
        actual, exact, _ = self._errors(old, new)
        return float(distance(actual, exact).sum()), self.floats.values[old].shape != actual.shape

    def _pair(self, old: Slot, new: Slot) -> None:
        """Pair two values. Where the ends of a grid do the work of a ReLU after it, the counterpart is the ReLU's."""
        readers, values = self.floats.graph.readers.get(old, []), self.floats.values
        if new in self._run.grids and len(readers) == 1 and clamps(readers[0]):
            clamped = readers[0].outputs[0]
            if np.array_equal(self._in_range(values[old], new), self._in_range(values[clamped], new)):
                old = clamped
        self.pairs[new] = old
        self._unpaired.pop(new, None)

    def _errors(self, old: Slot, new: Slot) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slot's numbers, the float ones within its range, and how far apart they are past its own rounding."""
        actual = np.asarray(self._run.real(new, self._run.content(new)))
        exact = self._in_range(arranged(self.floats.values[old], actual.shape), new)
        step = 0.0
        if grid := self._run.grids.get(new):
            assert new.op is not None
            step = grid.step * (1.5 if kind_of(new.op) == "softmax" else 0.5)  # Integer softmaxes approximate.
        if new in self._unpaired and old in self._unpaired[new].sources:
            step += 2 * self._slack.get(old, 0)  # An op, such as a small bias, had hidden in that noise.
        return actual, exact, unexplained(actual, exact, step, self._narrowest)

    def _noise_between(self, old: Slot, new: Slot) -> float | None:
        """The noise of the slot's stretch, if that accounts for how it differs from a float value."""
        errors = self._errors(old, new)[2]
        if new in self.pairs or new.op is None:
            return None if errors.any() else 0.0
        return noise_covering(errors, self._run.probes(new))

    def _is_right(self, old: Slot, new: Slot) -> bool:
        """Whether a result is the one that it should be."""
        exact, own = self.floats.values[old], self.quantized.values[new]
        if not isinstance(exact, np.ndarray) or not isinstance(own, np.ndarray) or exact.dtype.hasobject:
            gap = f"{old.name} is no tensor of numbers, so it was not compared."
            self.gaps += [gap] * (gap not in self.gaps)
            return True
        if exact.shape != own.shape or (is_float(exact.dtype) and is_integer(own.dtype) and new not in self._run.grids):
            return False
        return self.pairs.get(new) is old or self._noise_between(old, new) is not None

    def _guess(self, slot: Slot, olds: Sequence[Slot]) -> Slot:
        """Which of `olds` a wrong value was meant to be: the one that it is like, or is named as, or else the first."""
        assert slot.op is not None
        taken, names = set(self.pairs.values()), (slot.name, slot.op.node.name)
        ranks = {}
        for old, actual, exact in self._samples(slot, olds):
            likeness = abs(np.corrcoef(actual, exact)[0, 1]) if actual.size > 8 else 0
            is_named = old.name in names or bool(old.op and old.op.node.name and old.op.node.name in names)
            ranks[old] = old not in taken, is_named, likeness if likeness > _ALIKE else 0
        return max(ranks, key=ranks.__getitem__)

    def _settle(self, slot: Slot) -> bool:
        """Blame the first float value that the stretch behind a slot fails to give, and go on from the right one."""
        guesses = {
            each: self._guess(each, self._unpaired[each].meant)
            for op in self._run.stretch(slot)
            for each in op.outputs
            if each in self._unpaired and self._unpaired[each].meant
        }
        if not guesses:
            return False
        taken = set(self.pairs.values())
        old = min(guesses.values(), key=lambda each: (each in taken, each.position))
        new = [each for each in guesses if guesses[each] is old][-1]
        self._blame(old, new)
        stale = {new}
        for op in self.quantized.graph.ops[new.position + 1 : self._position]:
            if not stale.isdisjoint(op.inputs) and self.pairs.keys().isdisjoint(op.outputs):
                stale.update(op.outputs)
                self._visit(op)
        return True

    def _blame(self, old: Slot, new: Slot, cause: str = "") -> None:
        ops = self._run.stretch(new) if new.op else []
        if hidden := next((op for op in ops if any(map(quantizes, op.node.regions))), None):
            self.gaps.append(f"{hidden} quantizes within itself, where a step cannot be told from a fault.")
        else:
            varying = [op for op in ops if not self.quantized.varying.isdisjoint(op.outputs)]
            op = next(filter(self.quantized.has_weights, varying), new.op)
            grids = frozenset(key_of(self._run.grids[x]) for each in ops for x in each.inputs if x in self._run.grids)
            self.faults.append(
                LayerFault((old, new), self._suspects(old, new), op, cause or self._difference(old, new), grids)
            )
        if np.size(self.floats.values[old]) == np.size(self.quantized.values[new]):
            self._pair(old, new)

    def _difference(self, old: Slot, new: Slot) -> str:
        exact, own = self.floats.values[old], self.quantized.values[new]
        if exact.size != own.size or ((old, new) in self.results and exact.shape != own.shape):
            return f"expected shape {list(exact.shape)}, actual {list(own.shape)}"
        actual, exact, errors = self._errors(old, new)
        worst = index_of(errors.argmax(), errors.shape)
        return (
            f"on exact inputs it is further off than its steps allow, at {measure(actual, exact).snr:.0f} dB; "
            f"the worst, at {list(worst)}: expected {exact[worst]:.6g}, actual {actual[worst]:.6g}"
        )

    def _misreading(self, op: Op, slot: Slot, grid: Grid) -> str:
        read, written = ("scale {:.6g} and zero point {:g}".format(*key_of(x)) for x in (grid, self._run.grids[slot]))
        return f"{op} reads {slot.name} with {read}, but that was written with {written}"

    def _suspects(self, old: Slot, new: Slot) -> list[Op]:
        """The float ops that a wrong value stands for. Of several, those that do the work."""
        sources = self._unpaired[new].sources if new in self._unpaired else frozenset()
        if old in sources or (new.op and converts(new.op) and new.op.inputs[0] in self.pairs):
            return self._maker(old)
        done = set(self.pairs.values()) - {old}
        ops = [op for op in upstream([old], done) if self.floats.varying.intersection(read_by_value(op))]
        ops = [op for op in ops if any(map(self.floats.holds_floats, op.outputs))] or ops
        if ops and clamps(first := ops[0]) and first.inputs[0] in sources:  # No grid's ends have stood in for it.
            before, after = (self.floats.values[slots[0]] for slots in (first.inputs, first.outputs))
            if not np.array_equal(before, after):
                return [first]
        working = [op for op in ops if not (clamps(op) or info(op.node).moves_data)]
        return [op for op in ops if self.floats.has_weights(op)] or working or ops or self._maker(old)

    def _maker(self, old: Slot) -> list[Op]:
        """The float op that answers for how a value is quantized. For an input, that is the first to read it."""
        while old.op and clamps(old.op) and old.op.inputs[0].op:
            old = old.op.inputs[0]
        return [old.op] if old.op else self.floats.graph.readers.get(old, [])[:1]

    def _with_ranges(self, faults: list[LayerFault]) -> list[LayerFault]:
        """The faults with those of ranges, and without those that only follow from such a range."""
        causes = range_faults(self._ranges)
        found = [
            LayerFault(each.pair, self._maker(each.pair[0]), each.pair[1].op, cause) for each, cause in causes.values()
        ]
        spoiled = downstream(self.quantized.graph, [fault.pair[1] for fault in found])
        found += [each for each in faults if each.pair[1] not in spoiled or each.grids_read.isdisjoint(causes)]
        return sorted(found, key=lambda fault: fault.pair[1].position)
