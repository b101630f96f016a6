"""The devices that a region runs on, and values that differ from one of them to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from .._graph.model import Node
from .._graph.ops import info


class Shards(tuple[Any, ...]):
    """A value on each device, by the device's number. A device that takes another branch has None."""


@dataclass(frozen=True)
class Devices:
    """A grid of replicas and partitions, numbered row by row. Only the `active` ones run the ops at hand."""

    replicas: int
    partitions: int
    active: tuple[int, ...]

    @classmethod
    def all(cls, replicas: int, partitions: int) -> Devices:
        return cls(replicas, partitions, tuple(range(replicas * partitions)))

    def only(self, active: Any) -> Devices:
        return replace(self, active=tuple(active))

    def gathered(self, contents: Mapping[int, Any]) -> Any:
        """The devices' contents as one value: `Shards`, unless they all have the very same object."""
        first = next(iter(contents.values()))
        if all(each is first for each in contents.values()):
            return first
        return Shards(map(contents.get, range(self.replicas * self.partitions)))


# None outside `shard_map` and its like.
DEVICES: ContextVar[Devices | None] = ContextVar("devices", default=None)


@contextlib.contextmanager
def running_on(devices: Devices | None) -> Iterator[None]:
    token = DEVICES.set(devices)
    try:
        yield
    finally:
        DEVICES.reset(token)


def on_device(value: Any, device: int) -> Any:
    return value[device] if isinstance(value, Shards) else value


def on_first_device(value: Any) -> Any:
    return next((each for each in value if each is not None), None) if isinstance(value, Shards) else value


def is_collective(node: Node) -> bool:
    """Whether its results hang on other devices, or on which device runs it."""
    return info(node).name in ("collective", "collective_reduce")


def splits_over_devices(node: Node) -> bool:
    """Whether its region runs once on each of several devices."""
    return node.op == "sdy.manual_computation"
