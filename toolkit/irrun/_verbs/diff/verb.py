"""`diff` and its result: load both programs, run them on the same inputs, align them, and report what was found."""

from __future__ import annotations

import html
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ..._dialects.quantization import quantization_of
from ..._engine.columns import first_array
from ..._engine.load import follow, is_module
from ..._engine.store import Store
from ..._formats.reading import needs_export
from ..._graph.constant import is_missing
from ..._graph.dataflow import Op, Pair, Slot, downstream
from ..._graph.model import Node
from ..._graph.ops import info
from ..._graph.program import Program, arguments_of, format_of
from ..._graph.types import dtype_named, is_float
from ..._judge.alignment.numbering import content
from ..._judge.changes import Change, Changes, ProgramPair, listed, type_change
from ..._judge.choices import is_random
from ..._judge.quantized.flow import Flow, quantizes
from ..._judge.quantized.layers import Layers
from ..._judge.tolerance import Tolerance, checked, largest_error
from ..._support.errors import IrrunError
from ..._support.text import count, rows_left_out
from .blame import Blame, Fault
from .values import Narrowing, Run, Values, narrowing_of, shared_arguments

if TYPE_CHECKING:
    import pandas as pd

_SIDES = ("before", "after")
_COLUMNS = ["name", "op", "after", "after_op", "change", "shape", "dtype", "verdict", "error", "source", "note"]
_MOST_SHOWN = 40


def diff(
    before: Any, after: Any, args: Any = None, *, rtol: float | None = None, atol: float | None = None, **options: Any
) -> Diff:
    """What changed between two programs, of any formats, and the first value that differs when both run.

    `args` are for `before`; `after` gets the same values by position. `options` are those of `load`, and `entry` may
    be a pair, one for each side. `rtol` and `atol` replace the rule that tells faults from rounding.
    """
    tolerance = checked(rtol, atol)
    entry = options.pop("entry", None)
    entries = entry if isinstance(entry, tuple | list) else (entry, entry)
    if len(entries) != 2:
        raise IrrunError(f"entry= takes one entry, or a pair for before and after, not {len(entries)}.")
    shapes = options.pop("dynamic_shapes", None)
    exports = [needs_export(each, args, options.get("kwargs")) for each in (before, after)]
    if shapes is not None and not any(exports):
        raise IrrunError("dynamic_shapes= applies when a module is exported; these sources have their shapes already.")
    old = follow(before, args, entry=entries[0], dynamic_shapes=shapes if exports[0] else None, **options)
    if not callable(after):  # Only a module or a function needs arguments to be loaded.
        args, options["kwargs"] = None, None
    elif not callable(before):
        args, options["kwargs"] = arguments_of(old), None
    if is_module(after):
        args, options["kwargs"] = _in_floats_of(after, (args, options.get("kwargs")))
    new = follow(after, args, entry=entries[1], dynamic_shapes=shapes if exports[1] else None, **options)
    if _scales_at_the_ends(old) != _scales_at_the_ends(new):
        old, new = (format_of(each).with_real_ends(each) for each in (old, new))
    return Diff(old, new, _Findings(old, new, tolerance))


class Counterpart(NamedTuple):
    """A value of a later program. `content` is None if it could not be computed, and `difference` is empty if none."""

    name: str
    op: str
    content: Any
    difference: str


def counterpart_in(before: Program, after: Program, name: str) -> Counterpart | None:
    """What stands in `after` for the value `name` of `before`, if anything is known to."""
    findings = _Findings(before, after, Tolerance())
    values, old = findings.values, findings.pair.graphs[0].named.get(name)
    if old is None or (new := findings.changes.structure.counterpart.get(old)) is None:
        return None
    is_known = values.comparable(old, new)
    content, difference = values.values[new] if is_known else None, values.difference(old, new) if is_known else None
    return Counterpart(new.name, new.op.node.op if new.op else "", content, str(difference or ""))


def _scales_at_the_ends(program: Program) -> list[Any]:
    return [quantization_of(value) for value in (*program.entry.inputs, *program.entry.outputs)]


def _in_floats_of(module: Any, arguments: Any) -> Any:
    """The arguments in the floats of the module's weights, if those were all converted, as by `.half()`."""
    import torch
    from torch.utils import _pytree

    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if len(dtypes) != 1 or (dtype := dtypes.pop()).itemsize > 2:
        return arguments

    def converted(value: Any) -> Any:
        if isinstance(value, np.ndarray) and is_float(value.dtype):
            return value.astype(dtype_named(str(dtype).removeprefix("torch.")))
        return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value

    return _pytree.tree_map(converted, arguments)


class _Findings:
    """Runs both programs, aligns them with the help of their `values`, and finds the `changes` and the `faults`.

    `gaps` say why some results could not be compared. Where one program is the other quantized, `layers` has the
    verdict on that, and `quantized` is the side.
    """

    def __init__(self, before: Program, after: Program, tolerance: Tolerance) -> None:
        self.pair = pair = ProgramPair(before, after)
        self.notes: list[str] = []
        self.gaps: list[str] = []
        if len(set(counts := pair.check_counts)) > 1:
            self.notes.append(
                f"Before has {counts[0]} check(s) and after {counts[1]}: what they test counts as results."
            )
        if cut := list(itertools.compress(_SIDES, pair.truncated)):
            self.gaps.append(f"The text of {' and '.join(cut)} is cut short, so its results are not known.")

        # An exporter writes plain numbers in float32, also for a module that computes in float64.
        values, self.inputs_generated = self._run(replace(tolerance, rounds_numbers=pair.numbers.loosely))
        are_quantized = [quantizes(program.entry) for program in pair.programs]
        is_conversion = sum(are_quantized) == 1 and not tolerance.is_own
        self.quantized = are_quantized.index(True) if is_conversion else None
        if (narrowing := values.narrowing) and not is_conversion:
            self._look_through_casts(narrowing)
            how = "" if tolerance.is_own else ", so the values are judged at that width"
            self.notes.append(f"{_SIDES[narrowing.side].title()} computes in {narrowing.dtype.name}{how}.")
        self.values, self.changes = values, pair.changes(None if is_conversion else values)
        results, known = pair.results, values.everything
        if not self.gaps and not (results and all(old in known and new in known for old, new in results)):
            self.gaps.append("Some results were not computed." if results else "There is no result to compare.")
        if random := sum(not values.random.isdisjoint(each) for each in results):
            self.gaps.append(f"{random} of {len(results)} result(s) are random: only their types were compared.")
        self.layers: Layers | None = None
        if self.quantized is None:
            self.faults = Blame(self.changes.structure, values).faults()
        else:
            self.faults = [] if self.gaps else self._by_layers(self.quantized)

    def _by_layers(self, side: int) -> list[Fault]:
        """The faults of a quantization. The values that it pairs become each other's counterparts."""
        pair = self.pair

        def turned(both: Pair) -> Pair:
            """From before and after to float and quantized, or back."""
            return both if side else (both[1], both[0])

        flows = [
            Flow(program, graph, self.values.everything)
            for program, graph in zip(pair.programs, pair.graphs, strict=True)
        ]
        inputs, results = (list(map(turned, pairs)) for pairs in (pair.inputs, pair.results))
        self.layers = layers = Layers(flows[1 - side], flows[side], inputs, results)
        self.gaps += layers.gaps
        counterpart = self.changes.structure.counterpart
        counterpart.clear()
        for new, old in layers.pairs.items():
            counterpart.setdefault(*turned((old, new)))
        return [
            Fault(turned(each.pair), each.suspects if side else [each.op] if each.op else [], cause=each.cause)
            for each in layers.faults
        ]

    def difference(self, fault: Fault) -> str:
        return fault.cause or str(self.values.difference(*fault.pair))

    def _look_through_casts(self, narrowing: Narrowing) -> None:
        """Leave out the casts that a converter put between ops. Those that give results are still judged."""
        pair = self.pair
        for op in (op for graph in pair.graphs for op in graph.ops if op not in narrowing.casts):
            op.inputs = list(map(narrowing.uncast, op.inputs))
        inner = [(narrowing.uncast(old), narrowing.uncast(new)) for old, new in pair.results]
        pair.results = inner + [each for each in pair.results if each not in inner]
        pair.number(any_width=True)

    def _run(self, tolerance: Tolerance) -> tuple[Values, bool]:
        before, after = map(Run, self.pair.programs, self.pair.graphs, itertools.repeat(Store()))
        try:
            args, generated = shared_arguments(self.pair.programs, self.pair.graphs, self.pair.inputs)
        except IrrunError as error:
            self.gaps.append(f"They cannot run on the same inputs. {error}")
            return Values(before, after, tolerance), False
        missing = [[op.outputs[0] for op in graph.walk() if _is_missing(op)] for graph in self.pair.graphs]
        is_open = any(missing) or any(is_random(op.node) for op in self.pair.graphs[0].ops)
        twins = list(self._unchanged()) if is_open else []
        stand_ins = [
            (old, new)
            for _, _, operands in twins
            for old, new in operands
            if old.is_literal and new.is_literal and (_is_missing(old.op) or _is_missing(new.op))
            if not type_change(old, new)
        ]
        drawing = [each for each in twins if is_random(each[0].node) and not each[0].node.writes]
        drawn = [pair for old, new, _ in drawing for pair in zip(old.outputs, new.outputs, strict=False)]
        if self.pair.results:  # What goes into a random op no longer shows in what comes out.
            self.pair.results += [pair for _, _, operands in drawing for pair in operands]
        before.execute(args[0])
        after.forced = {new: before.values.whole(old) for old, new in (*stand_ins, *drawn) if old in before.values}
        after.execute(args[1])
        shared = {slot for pair in stand_ins if pair[1] in after.forced for slot in pair}
        for side, run, slots in zip(_SIDES, (before, after), missing, strict=True):
            if run.failed and not all(pair[run is after] in run.values for pair in self.pair.results):
                self.gaps.append(f"The engine cannot run {side}: {run.failed[0]}")
            if alone := [slot for slot in slots if slot not in shared]:
                self.gaps.append(f"The values of {alone[0].name} are missing from {side}.")
                _forget(run, set(alone))
        self.notes += [f"Both ran on the same stand-ins for {len(shared) // 2} missing constant(s)."] * bool(shared)
        self.notes += ["Both ran on the same random numbers."] * bool(drawn)
        narrowing = narrowing_of(self.pair.graphs, before.values.stored | after.values.stored, self.pair.inputs)
        alike = {op for old, new, _ in drawing for op in (old, new)}
        return Values(before, after, tolerance, args[0], narrowing, alike), generated

    def _unchanged(self) -> Iterator[tuple[Op, Op, list[Pair]]]:
        """The ops that are the same, with their operands. They share missing constants and random numbers."""
        structure = self.pair.structure()
        for old in self.pair.graphs[0].ops:
            new = structure.alignment.twin.get(old)
            if not new or self.pair.numbers.label[old] != self.pair.numbers.label[new]:
                continue
            if self.pair.numbers.loosely and is_random(old.node):
                continue
            if (pairs := structure.operand_pairs(old, new)) is not None:
                yield old, new, pairs


def _is_missing(op: Any) -> bool:
    return op.node.role == "constant" and is_missing(content(op))


def _forget(run: Run, slots: set[Slot]) -> None:
    """Drop the values that hang on `slots`, which may lie in regions."""
    for op in run.graph.ops:
        if any(not slots.isdisjoint(inner.outputs) for region in op.regions for inner in region.walk()):
            slots.update(op.outputs)
    for slot in downstream(run.graph, slots):
        run.values.stored.pop(slot, None)


class Diff:
    """How `after` differs from `before`. `changes` is about structure; `ok` and `first_mismatch` are about values.

    `verdict` is "same" only if every result was compared, and "unknown" if none differs but some could not be.
    """

    def __init__(self, before: Program, after: Program, findings: _Findings) -> None:
        self.before, self.after = before, after
        self.inputs_generated = findings.inputs_generated
        self.changes = list(dict.fromkeys(change.sentence for change in findings.changes.changes))
        self.notes = [*findings.gaps, *findings.notes]
        self.verdict: Literal["same", "different", "unknown"] = (
            "different" if findings.faults or findings.pair.unmatched else "unknown" if findings.gaps else "same"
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
        elif findings.layers and not findings.pair.unmatched:
            finding = findings.layers.summary
        else:
            finding = findings.pair.unmatched or "No result differs."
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
        seen = f"{old.name} against {new.name} of after: {self._findings.difference(fault)}."
        suspects = self._narrowed(fault)
        if fault.is_rounding:
            return f"{old.op} is unchanged, but magnifies a difference in rounding. {seen}"
        if len(suspects) > 1:
            return f"The fault lies among {listed(suspects)}, whose values after does not keep apart. {seen}"
        if not suspects:
            return f"A result differs that no op of before computes. {seen}"
        origin = str(suspects[0].node.origin)
        return f"{suspects[0]} is at fault. {seen}" + f" The op is from {origin}." * bool(origin)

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
                row["note"] = f"{self._findings.difference(fault)}. {row['note']}".rstrip()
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
        if layers := self._findings.layers:
            error = layers.errors(*pairs[0][:: 1 if self._findings.quantized else -1]).error
            return {"verdict": "inherited" if is_affected else "agrees", "error": error}
        if self._findings.quantized is not None:
            return {"verdict": "not comparable"}
        if any(values.difference(*pair) for pair in pairs):
            return (
                {"verdict": "inherited", "error": self._error(*pairs[0])} if is_affected else {"verdict": "not aligned"}
            )
        return {"verdict": "agrees", "error": self._error(*pairs[0])}

    def _error(self, old: Slot, new: Slot) -> float | None:
        if self._findings.values.are_same_versions(old, new):
            return 0.0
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
