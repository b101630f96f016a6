"""The ops by which devices exchange values. An operand or a result that differs between devices is `Shards`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import is_inexact
from ...registry import Array, Namespace, NotCovered, kernel
from ...results import widen
from ...shards import DEVICES, Devices, on_device
from .constraints import as_ints, element_type, require, require_axes, require_lengths, require_same
from .elements import convert

if TYPE_CHECKING:
    from ..bodies import Body

# From the operand of each device of a group, the result of each.
Exchange = Callable[[list[Array]], Sequence[Array]]

_ALONE = (
    "It needs several devices, and the engine has those only inside shard_map, pmap and interpreter.run_parallel. "
    "The program can still be drawn and saved."
)
# With a channel, their groups list partitions. Those of the other ops then list replicas, or devices.
_BY_PARTITION = ("all_to_all", "collective_broadcast", "collective_permute")


@kernel("stablehlo.replica_id")
def replica_id(xp: Namespace) -> Any:
    return _numbers(xp, lambda device, devices: device // devices.partitions)


@kernel("stablehlo.partition_id")
def partition_id(xp: Namespace) -> Any:
    return _numbers(xp, lambda device, devices: device % devices.partitions)


def _numbers(xp: Namespace, number: Callable[[int, Devices], int]) -> list[Any]:
    devices = DEVICES.get() or Devices.all(1, 1)
    return [devices.gathered({each: xp.asarray(number(each, devices), "uint32") for each in devices.active})]


@kernel("stablehlo.all_gather", widen=False)
def all_gather(xp: Namespace, *operands: Any, all_gather_dim: int = -1, node: Node) -> list[Any]:
    def gather(parts: list[Array]) -> list[Array]:
        require_axes("all_gather_dim", [all_gather_dim], parts[0].ndim)
        return [xp.concatenate(parts, all_gather_dim)] * len(parts)

    return [_exchanged(xp, node, operand, gather) for operand in operands]


@kernel("stablehlo.all_reduce", "stablehlo.cross-replica-sum", widen=False)
def all_reduce(xp: Namespace, *operands: Any, regions: Sequence[Body], node: Node) -> list[Any]:
    def reduce(type: Any, parts: list[Array]) -> list[Array]:
        return [_reduced(xp, parts, regions, type)] * len(parts)

    pairs = zip(operands, node.outputs, strict=True)
    return [_exchanged(xp, node, operand, functools.partial(reduce, value.type)) for operand, value in pairs]


@kernel("stablehlo.collective_reduce", widen=False)
def collective_reduce(
    xp: Namespace, *operands: Any, has_dynamic_root: bool = False, regions: Sequence[Body], node: Node
) -> list[Any]:
    def reduce(type: Any, root: int, parts: list[Array]) -> list[Array]:
        total = _reduced(xp, parts, regions, type)
        return [total if position == root else xp.zeros_like(total) for position in range(len(parts))]

    rows = zip(_with_roots(node, operands, has_dynamic_root), node.outputs, strict=True)
    return [_exchanged(xp, node, x, functools.partial(reduce, value.type, root)) for (x, root), value in rows]


@kernel("stablehlo.reduce_scatter", widen=False)
def reduce_scatter(
    xp: Namespace, *operands: Any, scatter_dimension: int = -1, regions: Sequence[Body], node: Node
) -> list[Any]:
    def scatter(parts: list[Array]) -> list[Array]:
        total = _reduced(xp, parts, regions, node.outputs[0].type)
        return _split(total, len(parts), scatter_dimension, "scatter_dimension")

    return [_exchanged(xp, node, operand, scatter) for operand in operands]


@kernel("stablehlo.all_to_all", widen=False)
def all_to_all(
    xp: Namespace,
    *operands: Any,
    split_dimension: int = -1,
    concat_dimension: int = -1,
    split_count: int = 0,
    node: Node,
) -> list[Any]:
    def exchange(parts: list[Array]) -> list[Array]:
        require(split_count == len(parts), f"split_count is {split_count}, but a group has {len(parts)} device(s).")
        require_axes("concat_dimension", [concat_dimension], parts[0].ndim)
        sent = [_split(part, split_count, split_dimension, "split_dimension") for part in parts]
        return [xp.concatenate(received, concat_dimension) for received in zip(*sent, strict=True)]

    return [_exchanged(xp, node, operand, exchange) for operand in operands]


@kernel("stablehlo.collective_broadcast", widen=False)
def collective_broadcast(xp: Namespace, *operands: Any, has_dynamic_root: bool = False, node: Node) -> list[Any]:
    def broadcast(root: int, parts: list[Array]) -> list[Array]:
        require(0 <= root < len(parts), f"Its root is {root}, but a group has {len(parts)} device(s).")
        return [parts[root]] * len(parts)

    pairs = _with_roots(node, operands, has_dynamic_root)
    return [_exchanged(xp, node, x, functools.partial(broadcast, root), covers_all=False) for x, root in pairs]


@kernel("stablehlo.collective_permute", widen=False)
def collective_permute(xp: Namespace, *operands: Any, node: Node) -> list[Any]:
    devices, pairs = _groups(node, "source_target_pairs")
    require_lengths(1, operands=operands)
    require(all(len(pair) == 2 for pair in pairs), "source_target_pairs must be pairs.")
    sources = {target: source for source, target in pairs}
    require(len(pairs) == len(sources) == len({*sources.values()}), "A device may send once and receive once.")
    _require_present(devices, [source for target, source in sources.items() if target in devices.active])
    nothing = xp.zeros_like(on_device(operands[0], devices.active[0]))
    received = {each: on_device(operands[0], sources[each]) if each in sources else nothing for each in devices.active}
    return [devices.gathered(received)]


def _exchanged(xp: Namespace, node: Node, operand: Any, exchange: Exchange, covers_all: bool = True) -> Any:
    """The result on each device. Unless its groups must cover all devices, one that is in none gets zeros."""
    devices, groups = _groups(node, "replica_groups")
    members = [device for group in groups for device in group]
    require(len({*members}) == len(members), "replica_groups names a device twice.")
    require(not covers_all or {*devices.active} <= {*members}, "replica_groups leaves a device out.")
    results = {device: xp.zeros_like(on_device(operand, device)) for device in {*devices.active} - {*members}}
    for group in groups:
        if not {*group}.isdisjoint(devices.active):
            _require_present(devices, group)
            parts = [on_device(operand, device) for device in group]
            require_same("The devices' operands", [(part.dtype, part.shape) for part in parts])
            results.update(zip(group, exchange(parts), strict=True))
    return devices.gathered(results)


def _groups(node: Node, name: str) -> tuple[Devices, list[list[int]]]:
    """The devices, and the groups of them that an attribute means."""
    attrs, rows = node.attrs, node.attrs.get(name, ())
    handle = attrs.get("channel_handle")
    has_channel = attrs.get("channel_id") or (isinstance(handle, dict) and handle.get("handle", 0) > 0)
    by_partition = has_channel and node.op.endswith(_BY_PARTITION)
    spans_partitions = has_channel and not by_partition and not attrs.get("use_global_device_ids")
    if (devices := DEVICES.get()) is None:
        if rows not in (((0,),), ((0, 0),)) or spans_partitions:
            raise NotCovered(_ALONE)
        devices = Devices.all(1, 1)
    if not isinstance(rows, tuple) or not all(isinstance(row, tuple) for row in rows):
        raise NotCovered(f"It covers {name} only as a matrix of numbers.")
    replicas, partitions = devices.replicas, devices.partitions
    grid = np.arange(replicas * partitions).reshape(replicas, partitions)
    # Each row of `ids` lists the devices that the numbers in the attribute stand for, in one copy of the groups.
    ids = grid if by_partition else grid.reshape(1, -1) if attrs.get("use_global_device_ids") else grid.T
    numbered = [[number for number in row if number != -1] for row in rows]  # Shorter groups are padded.
    if name == "replica_groups" and not any(numbered):
        numbered = [list(range(ids.shape[1]))]
    is_known = all(0 <= number < ids.shape[1] for row in numbered for number in row)
    require(is_known, f"{name} names a device that a grid of {replicas} x {partitions} does not have.")
    if spans_partitions:
        return devices, [ids[:, row].ravel().tolist() for row in numbered]
    return devices, [group for row in numbered for group in ids[:, row].tolist()]


def _require_present(devices: Devices, needed: Sequence[int]) -> None:
    if absent := sorted({*needed} - {*devices.active}):
        raise NotCovered(f"It waits for device {absent[0]}, which is in another branch or has left the loop.")


def _with_roots(node: Node, operands: Sequence[Any], is_dynamic: bool) -> list[tuple[Any, int]]:
    """Each operand, and the position of its root in a group. Where that is dynamic, the last operand lists them."""
    if not is_dynamic:
        return [(operand, 0) for operand in operands]
    roots = [as_ints(on_device(operands[-1], device)) for device in _groups(node, "replica_groups")[0].active]
    require_same("The devices' roots", roots)
    require_lengths(len(operands) - 1, roots=roots[0])
    return list(zip(operands[:-1], roots[0], strict=True))


def _reduced(xp: Namespace, parts: list[Array], regions: Sequence[Body], result_type: Any) -> Array:
    """Sums and products of narrow floats are rounded once, as in a `reduce`. With no region it is a sum."""
    dtype, combiner = element_type(result_type), regions[0].combiner if regions else "add"
    if not regions or (combiner in ("add", "multiply") and is_inexact(dtype)):
        return functools.reduce(getattr(xp, str(combiner)), (widen(convert(xp, part, dtype)) for part in parts))
    body = regions[0]
    parts = [convert(xp, part, element_type(body.function.inputs[0].type)) for part in parts]
    return convert(xp, functools.reduce(lambda total, part: body.each(total, part)[0], parts), dtype)


def _split(array: Array, count: int, axis: int, name: str) -> list[Array]:
    require_axes(name, [axis], array.ndim)
    size, rest = divmod(array.shape[axis], count)
    require(not rest, f"{count} device(s) cannot share an axis of size {array.shape[axis]}.")
    return [array[(slice(None),) * axis + (slice(index * size, (index + 1) * size),)] for index in range(count)]
