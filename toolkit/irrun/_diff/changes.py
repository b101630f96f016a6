"""What an alignment shows to have changed, in sentences."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import IrrunError
from .._graph.constant import Constant, is_missing
from .._graph.types import TensorType, UnrankedType, type_of
from .align import Alignment, Pair
from .graph import Op, Slot
from .meaning import common_attributes, common_name, family
from .numbering import content, frozen, outline

_MOST_NAMES = 6


@dataclass(frozen=True)
class Change:
    """`old` and `new` are the ops that it is about, and `inner` and `inner_new` those that changed in their regions."""

    sentence: str
    old: Sequence[Op] = ()
    new: Sequence[Op] = ()
    inner: Sequence[Op] = ()
    inner_new: Sequence[Op] = ()


def changes_in(alignment: Alignment) -> list[Change]:
    """In the order of `before`. Constants count as operands, not as ops."""
    found = list(_rewrites(alignment))
    for old in alignment.before.ops:
        if (new := alignment.twin.get(old)) and not old.is_literal:
            found += _changes_of(old, new, alignment)
    for position, pair in enumerate(alignment.results[: len(alignment.before.outputs)]):
        if said := _rewired(f"result {position}", pair, alignment):
            found.append(Change(f"It {said}."))
    return sorted(found, key=lambda change: change.old[0].position if change.old else len(alignment.before.ops))


def listed(ops: Sequence[Op]) -> str:
    if len(ops) > _MOST_NAMES:
        counts = ", ".join(f"{count} {op}" for op, count in Counter(op.node.op for op in ops).most_common())
        return f"{len(ops)} ops from {ops[0].node.name} to {ops[-1].node.name} ({counts})"
    return " and ".join(filter(None, (", ".join(map(str, ops[:-1])), str(ops[-1]))))


def type_change(old: Slot, new: Slot) -> str:
    """Nothing where a format leaves a type out, or where irrun only inferred it."""
    for slot in (old, new):
        is_optional = isinstance(slot.type, UnrankedType) and (not slot.type.dtype or _is_onnx(slot))
        if is_optional or not getattr(slot.type, "binding", True):
            return ""
    if outline(old.type) == outline(new.type):
        return ""
    return f"from {_shown_type(old)} to {_shown_type(new)}"


def _is_onnx(slot: Slot) -> bool:
    return slot.op is not None and family(slot.op) == "onnx"


def _shown_type(slot: Slot) -> str:
    how = slot.type.quantization if isinstance(slot.type, TensorType) else None
    return str(slot.type) + (f" (scale {_shown(how.scales)}, zero point {_shown(how.zero_points)})" if how else "")


def _changes_of(old: Op, new: Op, alignment: Alignment) -> Iterator[Change]:
    is_same = old.kind == new.kind or (family(old) != family(new) and common_name(old) == common_name(new))
    said = list(_attributes(old, new, alignment)) if is_same else [f"changed to {new}"]
    for ours, theirs in zip(old.outputs, new.outputs, strict=False):
        if change := type_change(ours, theirs):
            said.append(f"changed {'type' if len(old.outputs) == 1 else f'the type of result {ours.index}'} {change}")
    if old.kind == new.kind and len(old.node.outputs) != len(new.node.outputs) and len(old.outputs) != len(new.outputs):
        said.append(f"has {len(new.outputs)} result(s), not {len(old.outputs)}")
    pairs = alignment.operand_pairs(old, new)
    if pairs is None:
        said += [f"has {len(new.inputs)} operand(s), not {len(old.inputs)}"] * is_same
    elif is_same and _are_reordered(pairs, alignment):
        said.append("has its operands in another order")
    else:
        said += filter(None, (_rewired(f"operand {old.inputs.index(pair[0])}", pair, alignment) for pair in pairs))
    if alignment.numbers.loosely and is_same and not _agree(old, new, alignment):
        constants = [pair for pair in zip(old.inputs, new.inputs, strict=False) if _are_like_constants(*pair)]
        said += filter(None, (_rewired(f"operand {old.inputs.index(pair[0])}", pair, alignment) for pair in constants))
    if old.kind == new.kind and len(old.regions) != len(new.regions):
        said.append(f"has {len(new.regions)} region(s), not {len(old.regions)}")
    if said:
        yield Change(f"{old} {'; '.join(said)}.", [old], [new])
    for index, (ours_inside, theirs_inside) in enumerate(zip(old.regions, new.regions, strict=False)):
        for inner in changes_in(Alignment.of_regions(ours_inside, theirs_inside, alignment.numbers)):
            place = f"region {index}" if len(old.regions) > 1 else "the body"
            within = inner.inner or inner.old, inner.inner_new or inner.new
            yield Change(f"In {place} of {old}: {inner.sentence}", [old], [new], *within)


def _agree(old: Op, new: Op, alignment: Alignment) -> bool:
    values = alignment.values
    return bool(values and old.outputs and new.outputs and values.agree(old.outputs[0], new.outputs[0]))


def _are_like_constants(old: Slot, new: Slot) -> bool:
    return old.is_literal and new.is_literal and outline(old.type) == outline(new.type)


def _are_reordered(pairs: list[Pair], alignment: Alignment) -> bool:
    ours, theirs = ([alignment.number(pair[side]) for pair in pairs] for side in (0, 1))
    return ours != theirs and sorted(ours) == sorted(theirs)


def _attributes(old: Op, new: Op, alignment: Alignment) -> Iterator[str]:
    ours, theirs = dict(old.attrs), dict(new.attrs)
    if family(old) != family(new):
        # Families differ in more than words, so only attributes that both write count, and only if the values let them.
        if _agree(old, new, alignment):
            return
        ours, theirs = common_attributes(old), common_attributes(new)
        shared = [name for name in ours if name in theirs and np.shape(ours[name]) == np.shape(theirs[name])]
        ours, theirs = ({name: attrs[name] for name in shared} for attrs in (ours, theirs))
    for name in ours | theirs:
        if name in ours and name in theirs and frozen(ours[name]) == frozen(theirs[name]):
            continue
        was, now = (attrs.get(name, op.node.attrs.get(name)) for attrs, op in ((ours, old), (theirs, new)))
        if now is None:
            yield f"lost {name}={_shown(was)}"
        elif was is None:
            yield f"gained {name}={_shown(now)}"
        else:
            yield f"changed {name} from {_shown(was)} to {_shown(now)}"


def _rewired(place: str, pair: Pair, alignment: Alignment) -> str:
    """Nothing where ops were added or removed on the way, which has its own sentence."""
    old, new = pair
    if alignment.number(old) == alignment.number(new):
        return ""
    if old.op and new.op and old.is_literal and new.is_literal:
        was, now = _shown(content(old.op)), _shown(content(new.op))
        if (is_lost := is_missing(content(new.op))) or is_missing(content(old.op)):
            return f"{'lost' if is_lost else 'gained'} the values of {place}, the constant {old.name}"
        if retyped := type_change(old, new):
            return f"changed the type of {place}, the constant {old.name}, {retyped}"
        return f"changed {place}, the constant {old.name}" + f", from {was} to {now}" * (was != now)
    if any(slot.op and not slot.is_literal and slot.op not in alignment.twin for slot in pair):
        return ""
    if alignment.values and new in alignment.source and alignment.values.agree(old, new):
        return ""
    now = f"the constant {new.name}" if new.is_literal else alignment.source.get(new, new).name
    now += " of after" * (not new.is_literal and new not in alignment.source)
    return f"takes {place} from {now}, not from {old.name}"


def _rewrites(alignment: Alignment) -> Iterator[Change]:
    """Unpaired ops, grouped: those that feed each other, with those that compute the same in the other program."""
    ops = [op for graph in (alignment.before, alignment.after) for op in graph.ops if op not in alignment.twin]
    leader = {op: op for op in ops}

    def find(op: Op) -> Op:
        while leader[op] is not op:
            leader[op] = op = leader[leader[op]]
        return op

    def join(first: Op | None, second: Op | None) -> None:
        if first in leader and second in leader:
            leader[find(first)] = find(second)

    for op in ops:
        for slot in op.inputs:
            if not slot.is_literal and slot not in alignment.source and slot not in alignment.counterpart:
                join(op, slot.op)
        for slot in op.outputs:
            if slot in alignment.source and not alignment.source[slot].is_literal:
                join(op, alignment.source[slot].op)
    groups: dict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        groups[find(op)].append(op)
    olds, numbers = set(alignment.before.ops), alignment.numbers.of
    kept = {numbers[op] for op in alignment.twin}
    for group in groups.values():
        removed = [op for op in group if op in olds and not op.is_literal]
        added = [op for op in group if op not in olds and not op.is_literal]
        folded = [op for op in group if op not in olds and op.is_literal]
        if removed or added:
            is_copy = all(numbers[op] in kept for op in (*removed, *added))
            yield Change(f"{_rewrite(removed, added, folded)}{', as a duplicate' * is_copy}.", removed, added or folded)


def _rewrite(removed: list[Op], added: list[Op], folded: list[Op]) -> str:
    def said(ops: list[Op], verb: str) -> str:
        return f"{listed(ops)} {'was' if len(ops) == 1 else 'were'} {verb}"

    if removed and added:
        return f"{said(removed, 'removed')}; {said(added, 'added')} instead"
    if removed:
        return said(removed, "removed") + (f": folded into the constant {folded[0].node.name}" if folded else "")
    return said(added, "added")


def _shown(value: Any) -> str:
    if isinstance(value, Constant):
        try:
            return f"a missing {value.type}" if value.missing else _shown(value.array)
        except IrrunError:
            return f"an unreadable {value.type}"
    if isinstance(value, np.ndarray):
        if value.size > 8 and any(value.strides) and (value != value.flat[0]).any():
            return f"a {type_of(value)}"
        return str(value.flat[0]) if value.size > 8 or not value.ndim else _shown(tuple(value))
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_shown, value[:16]))}{', ...' * (len(value) > 16)}]"
    text = "an operand" if value is ... else str(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
