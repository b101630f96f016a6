"""A user's model as it is now, with its code and torch's settings, from which independent copies can be made."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import torch

from ..._guest import settings
from ..._guest.snapshot import SUFFIX, Reader, users_process
from ..._support.code import users_path
from ..._support.collector import collect_since_block, collecting_new_objects_only
from ..._support.errors import IrrunError, summarize
from . import helper
from .pickling import Writer

_Result = TypeVar("_Result")
_WORTH_COLLECTING = 20_000_000  # Bytes.
_INDUCTOR = "torch._inductor.config"


class Unsendable(IrrunError):
    """Something that the model holds or uses cannot be copied."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`description` is JSON data. `blobs` are the tensors' storages, and then the pickle."""

    description: dict[str, Any]
    blobs: list[Any]

    @classmethod
    def of(cls, value: Any, *, copy: bool = True) -> Snapshot:
        """Without `copy` it shares the tensors' memory, and is good only while they are neither written nor resized."""
        writer, configs = Writer(), settings.changed_configs()
        try:
            pickled = writer.written(value, configs)
            storages, blobs = writer.storages.blobs(copy)
        except Exception as error:
            raise Unsendable(writer.cause(error)) from error
        device = next(filter(torch.is_autocast_enabled, (torch.device(writer.storages.device).type, "cpu")), None)
        description = {
            "python": list(sys.version_info[:2]),
            "process": users_process(),
            "path": list(users_path()),
            "cloudpickle": cloudpickle.__file__,
            "libraries": writer.libraries,
            "modules": writer.modules_to_import(),
            "sources": writer.sources,
            "hooks": torch.utils.hooks.RemovableHandle.next_id,
            "storages": storages,
            "switches": settings.changed_switches(),
            "configs": [
                f"{name}.{key} = {_shown(each)}" for name, changes in configs.items() for key, each in changes.items()
            ],
            "inductor": {key: each for key, each in configs.get(_INDUCTOR, {}).items() if _is_json(each)},
            "autocast": device and str(torch.get_autocast_dtype(device)).removeprefix("torch."),
            "autocast_device": device or "cpu",
            "device": writer.storages.device,
            "is_moved": False,
        }
        return cls(description, [*blobs, pickled])

    @property
    def device(self) -> str:
        """The accelerator that a copy has tensors on, or else "cpu"."""
        return self.description["device"]

    def on(self, device: str) -> Snapshot:
        """One whose copies have every tensor on that device, unless that is where the model is already."""
        if device == self.device:
            return self
        moved = {"device": device, "autocast_device": device.partition(":")[0], "is_moved": True}
        return Snapshot({**self.description, **moved}, self.blobs)

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """`function(self, *args)` by `helper.call`. The copies that it opens are gone afterwards.

        They hold reference cycles, and Python's collector goes by the number of objects and not by their size.
        """
        with collecting_new_objects_only():
            result = helper.call(function, self, *args)
            if sum(memoryview(each).nbytes for each in self.blobs) > _WORTH_COLLECTING:
                collect_since_block()
        return result

    @contextlib.contextmanager
    def opened(self, share: bool = False) -> Iterator[Any]:
        """A copy, under the snapshot's settings, in which nothing compiles. With `share` it must not be written.

        Raises `Unsendable` at the end if the block has used something that could not be copied.
        """
        reader = Reader(self.description, self.blobs, shares="all" if share else "none", compiles=False)
        with contextlib.ExitStack() as stack:
            try:
                value = stack.enter_context(reader.opened())
            except Exception as error:
                raise Unsendable(f"A copy of the model cannot be made: {summarize(error)}") from error
            try:
                yield value
            finally:
                if reader.misses:
                    raise Unsendable(reader.misses[0])

    @property
    def settings(self) -> list[str]:
        """Those that are not torch's defaults, as lines of Python. A function or other object is only named."""
        switches = [line.format(value) for line, value in self.description["switches"].items()]
        return [*switches, *self.description["configs"]]

    @property
    def inductor_config(self) -> dict[str, Any]:
        """Those changed entries of `torch._inductor.config` that are plain data."""
        return self.description["inductor"]

    @property
    def autocast(self) -> str | None:
        """The name of the dtype of the autocast block that it was taken in."""
        return self.description["autocast"]


def with_original_names(text: str) -> str:
    """A message about a copy, whose modules have names of their own, as it would be about the original."""
    return SUFFIX.sub("", text)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in (type(None), bool, int, float, str)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_shown(key)}: {_shown(item)}' for key, item in value.items())}}}"
    if isinstance(value, set | frozenset):
        return f"set([{', '.join(sorted(map(_shown, value)))}])"
    if isinstance(value, list | tuple):
        items = f"[{', '.join(map(_shown, value))}]"
        return items if isinstance(value, list) else f"tuple({items})"
    if value is None or isinstance(value, int | float | str | torch.dtype):
        return repr(value)
    return getattr(value, "__name__", f"{type(value).__name__}()")
