"""The ops that run a body on each of several devices: `shard_map`'s, and that of StableHLO's interpreter."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...._support.errors import IrrunError
from ...registry import Array, Namespace, NotCovered, kernel
from ...shards import DEVICES, Devices, on_device, running_on
from .constraints import require, require_lengths, require_same

if TYPE_CHECKING:
    from ..bodies import Body

_MOST_DEVICES = 4096
_NAME = r'"((?:[^"\\]|\\.)*+)"'
_SHARDING = re.compile(r",\s*+\[((?:[^\[\]\"]|\"(?:[^\"\\]|\\.)*+\")*+)\]")  # What follows the mesh.
_DIMENSION = re.compile(r"\{((?:[^{}\"]|\"(?:[^\"\\]|\\.)*+\")*+)\}")

Sharding = list[list[str]]  # For each dimension of a tensor, the manual axes that it is split along, major first.


@dataclass(frozen=True)
class _Mesh:
    """`places` has each device's position along every axis."""

    sizes: Mapping[str, int]
    places: Mapping[int, Mapping[str, int]]

    def block(self, device: int, sharding: Sharding) -> tuple[int, ...]:
        """Which block of a tensor the device has, along each dimension."""
        place = self.places[device]
        return tuple(functools.reduce(lambda at, x: at * self.sizes[x] + place[x], axes, 0) for axes in sharding)

    def counts(self, sharding: Sharding) -> list[int]:
        return [math.prod(self.sizes[axis] for axis in axes) for axes in sharding]


@kernel("sdy.manual_computation", widen=False)
def manual_computation(
    xp: Namespace,
    *operands: Any,
    in_shardings: str,
    out_shardings: str,
    manual_axes: str,
    mesh: str = "",
    regions: Sequence[Body],
) -> list[Any]:
    """Along the axes that are left to the compiler, every device has the whole of a value."""
    require_lengths(1, regions=regions)
    if not (manual := re.findall(_NAME, manual_axes)):
        return regions[0](*operands)
    grid, outer = _mesh(mesh), DEVICES.get()
    require({*manual} <= grid.sizes.keys(), f"Its mesh does not have all of the axes {', '.join(manual)}.")
    devices = outer or Devices.all(1, len(grid.places))
    require(devices.partitions == len(grid.places), "Its mesh has other devices than the one around it.")
    ins, outs = _shardings(in_shardings, manual), _shardings(out_shardings, manual)
    require_lengths(len(operands), in_shardings=ins)
    with running_on(devices):
        results = regions[0](*(_split(grid, devices, *pair) for pair in zip(operands, ins, strict=True)))
    require_lengths(len(results), out_shardings=outs)
    teams: dict[tuple[int, ...], list[int]] = {}  # The devices that differ only along the manual axes.
    for device in devices.active:
        key = tuple(at for axis, at in grid.places[device].items() if axis not in manual)
        teams.setdefault(key, []).append(device)
    joined = []
    for index, (result, sharding) in enumerate(zip(results, outs, strict=True)):
        wholes = {}
        for team in teams.values() if outer else list(teams.values())[:1]:
            wholes.update(dict.fromkeys(team, _joined(xp, grid, team, result, sharding, index)))
        joined.append(devices.gathered(wholes))
    return joined


@kernel("interpreter.run_parallel", widen=False)
def run_parallel(
    xp: Namespace, *operands: Any, programs: Sequence[Sequence[str]], regions: Sequence[Body]
) -> list[Any]:
    """`programs` has a function for each replica and partition. The operands and results go device by device."""
    require(programs and programs[0], "It has no programs.")
    require_same("The numbers of partitions", [len(row) for row in programs])
    devices, names = Devices.all(len(programs), len(programs[0])), [name for row in programs for name in row]
    bodies = dict(zip(dict.fromkeys(names), regions, strict=True))
    counts = [len(bodies[name].function.inputs) for name in names]
    require_lengths(sum(counts), operands=operands)
    starts, results = [0, *itertools.accumulate(counts)], dict[int, list[Any]]()
    for name, body in bodies.items():
        team = devices.only(device for device in devices.active if names[device] == name)
        columns = range(len(body.function.inputs))
        with running_on(team):
            made = body(*(team.gathered({each: operands[starts[each] + at] for each in team.active}) for at in columns))
        results.update((device, [on_device(each, device) for each in made]) for device in team.active)
    return [result for device in devices.active for result in results[device]]


@functools.lru_cache(maxsize=64)
def _mesh(text: str) -> _Mesh:
    """`<["i"=2, "j"=2], device_ids=[3, 2, 1, 0]>`"""
    sizes = {name: int(size) for name, size in re.findall(rf"{_NAME}\s*+=\s*+(\d{{1,9}})", text)}
    require(sizes, "The text does not have its mesh.")
    if (count := math.prod(sizes.values())) > _MOST_DEVICES:
        raise NotCovered(f"Its mesh has {count:,} devices, and the engine runs {_MOST_DEVICES:,} at most.")
    listed = re.search(r"device_ids\s*+=\s*+\[([\d,\s]*+)\]", text)
    ids = list(map(int, re.findall(r"\d{1,9}", listed[1]))) if listed else list(range(count))
    require(count and sorted(ids) == list(range(count)), "The device_ids of its mesh must list each device once.")
    places = itertools.product(*map(range, sizes.values()))
    return _Mesh(sizes, {device: dict(zip(sizes, at, strict=True)) for device, at in zip(ids, places, strict=True)})


def _shardings(text: str, manual: Sequence[str]) -> list[Sharding]:
    """`[<@mesh, [{"i", "j"}, {?}]>, ...]`"""
    if re.search(r"unreduced\s*+=", text):
        raise NotCovered("Unreduced axes are not covered.")
    return [
        [[axis for axis in re.findall(_NAME, axes) if axis in manual] for axes in _DIMENSION.findall(dimensions)]
        for dimensions in _SHARDING.findall(text)
    ]


def _split(mesh: _Mesh, devices: Devices, operand: Any, sharding: Sharding) -> Any:
    if not any(sharding):
        return operand
    counts, blocks, parts = mesh.counts(sharding), dict[Any, Array](), {}
    for device in devices.active:
        whole, block = on_device(operand, device), mesh.block(device, sharding)
        if (key := (id(whole), block)) not in blocks:
            require_lengths(whole.ndim, sharding=sharding)
            window = []
            for size, count, at in zip(whole.shape, counts, block, strict=True):
                require(size % count == 0, f"{count} devices cannot share an axis of size {size}.")
                window.append(slice(at * size // count, (at + 1) * size // count))
            blocks[key] = whole[tuple(window)]
        parts[device] = blocks[key]
    return devices.gathered(parts)


def _joined(xp: Namespace, mesh: _Mesh, team: Sequence[int], result: Any, sharding: Sharding, index: int) -> Any:
    owners: dict[tuple[int, ...], int] = {}
    for device in team:
        owner = owners.setdefault(mesh.block(device, sharding), device)
        ours, theirs = on_device(result, device), on_device(result, owner)
        if ours is not theirs and not bool(((ours == theirs) | ((ours != ours) & (theirs != theirs))).all()):
            raise IrrunError(
                f"Result {index} is declared to be the same on devices {owner} and {device}, but it differs, so no "
                "value is the right one. Name the axis in out_specs, or reduce over it."
            )
    counts = mesh.counts(sharding)
    require(len(owners) == math.prod(counts), "Not all devices of its manual axes run it.")

    def along(block: tuple[int, ...]) -> Any:
        if (axis := len(block)) == len(counts):
            return on_device(result, owners[block])
        parts = [along((*block, at)) for at in range(counts[axis])]
        return xp.concatenate(parts, axis) if len(parts) > 1 else parts[0]

    return along(())
