"""The Python callbacks of a JAX function, pickled, so that each run calls a copy of its own."""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import pickletools
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ..._graph.model import Node
from ..._graph.ops import call_target
from ..._graph.program import Program
from ..._graph.types import OpaqueType, leaves
from ..._support.code import is_installed

TARGET = re.compile(r"xla_(ffi_)?(partitioned_)?python_cpu_callback|xla_buffer_python_cpu_callback")


@dataclass(frozen=True, eq=False)
class Callbacks:
    """`pickled` is the list that XLA is given, with None for each callback that is not among those `held`.

    Only the release of JAX and of Python that made it can load it. `io` are the indices of the `io_callback`s.
    """

    pickled: bytes
    held: frozenset[int]
    io: frozenset[int]
    x64: bool
    versions: tuple[str, tuple[int, int]]

    @classmethod
    def of(cls, functions: Sequence[Callable[..., Any]]) -> Callbacks:
        """They are pickled together, so that their copies share what they share."""
        import jax

        held = {index: function for index, function in enumerate(functions) if _can_be_copied(function)}
        io_ = frozenset(index for index, function in enumerate(functions) if _is_io(function))
        pickled = pickle_by_value(list(map(held.get, range(len(functions)))))
        versions = jax.__version__, sys.version_info[:2]
        return cls(pickled, frozenset(held), io_, jax.config.read("jax_enable_x64"), versions)

    def needed_by(self, program: Program) -> set[int]:
        """Those that the results may hang on: all that give any, and the `io_callback`s beside one that does."""
        nodes = list(filter(is_callback, program.entry.walk()))
        giving = {index_of(node) for node in nodes if gives_results(node)}
        return giving | (self.io & set(map(index_of, nodes)) if giving & self.io else set())


def is_callback(node: Node) -> bool:
    return "call" in node.op and TARGET.fullmatch(call_target(node)) is not None


def gives_results(node: Node) -> bool:
    """Whether it gives more than tokens."""
    return not all(isinstance(each, OpaqueType) for each in leaves(value.type for value in node.outputs))


def index_of(node: Node) -> int:
    """The callback's position in the list that XLA is given."""
    config = f"{node.attrs.get('mhlo.backend_config')} {node.attrs.get('backend_config')}"
    found = re.search(r"\bindex'? ?[=:] (\d{1,6})", config)
    return int(found[1]) if found else 0


def pickle_by_value(value: Any) -> bytes:
    """With the code and the globals that it takes from any of the user's modules, which a copy then has to itself."""
    with contextlib.ExitStack() as undo:
        while True:
            _Pickler(buffer := io.BytesIO()).dump(value)
            names = {text for _, text, _ in pickletools.genops(buffer.getvalue()) if isinstance(text, str)}
            new = list(filter(_is_users, names - cloudpickle.list_registry_pickle_by_value()))
            if not new:
                return buffer.getvalue()
            for module in (sys.modules[name] for name in new):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)


def _is_users(name: str) -> bool:
    module = sys.modules.get(name)
    is_source = str(getattr(module, "__file__", "")).endswith(".py") and getattr(module, "__name__", "") == name
    return is_source and name.partition(".")[0] not in ("__main__", "irrun") and not is_installed(module)


class _Pickler(cloudpickle.Pickler):
    """Loaded in this process, a class would otherwise be the user's own, with its methods replaced by the copies."""

    def reducer_override(self, value: Any) -> Any:
        reduced: Any = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and "skeleton" in reduced[0].__name__:
            make, (*definition, _tracking_id, extra), *state = reduced
            return make, (*definition, None, extra), *state
        return reduced


def _can_be_copied(function: Callable[..., Any]) -> bool:
    try:
        pickle.loads(pickle_by_value(function))
    except Exception:  # It holds a lock, an open file or the like.
        return False
    return True


def _is_io(function: Any) -> bool:
    """JAX wraps the callback of each primitive in closures of its own."""
    while inspect.isfunction(function) and function.__qualname__.startswith("emit_python_callback."):
        inner = inspect.getclosurevars(function).nonlocals
        function = inner.get("callback_without_token") or inner.get("callback")
    return getattr(function, "__qualname__", "").startswith("io_callback")
