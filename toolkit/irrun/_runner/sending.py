"""A function of the user's on its way to another process, and digests that tell when it has changed."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import pickletools
import pkgutil
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from .._support.code import global_names, is_installed, op_path, users_path
from .._support.errors import IrrunError, summarize

ADAPTERS = weakref.WeakSet[FunctionType]()


def note_adapter(function: Any, owner: str) -> None:
    """An installed package's own function that it registered. The compiler's environment may lack that package."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    if isinstance(function, FunctionType) and is_installed(module) and function.__module__.split(".")[0] == owner:
        ADAPTERS.add(function)


def is_adapter(value: Any) -> bool:
    return isinstance(value, FunctionType) and value in ADAPTERS


@dataclass(frozen=True)
class Shipped:
    """A function's pickle, and what a worker needs to rebuild it. Only the compiler's own process unpickles it."""

    pickle: bytes
    digest: str
    python: tuple[int, int]
    path: tuple[str, ...]


def ship(function: Callable[..., Any], name: str) -> Shipped:
    try:
        pickled = pickle_of(function)
    except Exception as error:
        raise IrrunError(
            f"The backend {name} runs in another process, but cannot be sent there: {summarize(error)}. "
            "Have it create such objects itself, when it is called."
        ) from error
    return Shipped(pickled, hashlib.sha256(pickled).hexdigest(), sys.version_info[:2], users_path())


def pickle_of(function: Any, author: Any = None) -> bytes:
    """What it takes from its own module goes along. For a record, `author` is a function of the module to go by.

    An adapter is imported where it can be, since its package may be the very one whose releases are tried.
    """
    with _by_value(author or function):
        _Pickler(buffer := io.BytesIO()).dump(function)
    if is_adapter(function):
        with contextlib.suppress(Exception), _by_value(function, even_installed=True):
            _Pickler(whole := io.BytesIO()).dump(function)
            return cloudpickle.dumps(_Either(buffer.getvalue(), whole.getvalue()))
    return buffer.getvalue()


def lasting_digest(function: Any, author: Any = None) -> str:
    """The same for the same function in another process, which a digest of its pickle is not."""
    with _by_value(author or function):
        _CanonicalPickler(buffer := io.BytesIO()).dump(function)
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def helper_digests(given: Any, author: Any = None) -> list[str]:
    """Digests of the user's other modules that a function draws on: its pickle holds only their names."""
    own = _module_name(author or given)
    waiting = [text for _, text, _ in pickletools.genops(pickle_of(given, author)) if isinstance(text, str)]
    files: dict[str, str] = {}
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
        is_ours = name in (own, "__main__") or name.partition(".")[0] == "irrun"
        if name in files or is_ours or not os.path.isfile(file) or is_installed(module):
            continue
        files[name] = file_digest(file)
        for value in list(vars(module).values()):
            home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(home, str):
                waiting.append(home)
    return sorted(files.values())


def file_digest(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise IrrunError(f"Cannot read {path}: {error.strerror}.") from error


class _Either:
    """Unpickles as the first of two pickles, or as the second where the first cannot be imported."""

    def __init__(self, *pickles: bytes) -> None:
        self._pickles = pickles

    def __reduce__(self) -> tuple[Any, ...]:
        def load(first: bytes, second: bytes) -> Any:  # Local, so that it is sent along: the worker has no irrun.
            import pickle

            try:
                return pickle.loads(first)
            except ImportError:
                return pickle.loads(second)

        return load, self._pickles


class _Pickler(cloudpickle.Pickler):
    """Torch's ops do not pickle, and most backends mention some."""

    def reducer_override(self, value: Any) -> Any:
        path = op_path(value)
        reduced: Any = (pkgutil.resolve_name, (f"torch:{path}",)) if path else super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            # Cloudpickle misses those that the body of a class reads.
            names = [name for name in global_names(value.__code__) if name in value.__globals__]
            reduced[2][1]["__globals__"].update((name, value.__globals__[name]) for name in names)
        return reduced


class _CanonicalPickler(_Pickler):
    """Leaves out the order of sets, which strings are shared, the random ids of classes, and a kernel's own number."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:
            is_id = value in getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", ())
            return ascii("" if is_id else re.sub(r"ipykernel_\d+", "", value)).encode()
        return [type(value), *sorted(value, key=repr)] if type(value) in (set, frozenset) else None


def _module_name(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""


@contextlib.contextmanager
def _by_value(function: Any, even_installed: bool = False) -> Iterator[None]:
    """The user's module may not be importable in the worker, may have changed on disk, or may do work on import."""
    module: Any = sys.modules.get(_module_name(function))
    stays = module is None or (is_installed(module) and not even_installed)
    if stays or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
