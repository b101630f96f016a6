"""Which module and which line of the user's code an fx node, a recorded op or a failure to export came from."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ..._graph.model import Origin
from ..._views.listings.python import cell_label
from .tracing import wrapping_tracer

_MODULE_KEY = "irrun_module"  # In a node's meta: the module's path and class, where torch's own record lacks them.

_FRAME = re.compile(r'File "(.+)", line (\d+), in \S+(?:\n {4}(.*))?')
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]torch[/\\]|^<(?:eval_with_key|frozen|string|irrun_patch)")
_LAYER = re.compile(r"[/\\]torch[/\\](?:ao[/\\])?nn[/\\]")
_MACHINERY = re.compile(r"torch\.(?:export|fx)\.")
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, str(Path(__file__).parents[2]) + os.sep)
_STANDARD = sysconfig.get_path("stdlib")

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_FUNCTION_APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__
_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_EXPORT = os.path.join(os.path.dirname(__file__), "export.py")
_CHECKPOINT = os.path.join("torch", "utils", "checkpoint.py")


def origin_of(node: torch.fx.Node, fallback: Origin) -> Origin:
    """Where a node came from. `fallback` fills in what it does not say, as inside `cond`."""
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    if modules and str(modules[-1][0]).startswith("_empty_nn_module_stack"):  # Export made this node itself.
        return origin_of(next(iter(node.users)), fallback) if node.users else fallback
    path, kind = node.meta.get(_MODULE_KEY) or (modules[-1] if modules else (fallback.module, fallback.module_type))
    kind = kind.__name__ if isinstance(kind, type) else "" if _MACHINERY.match(kind) else kind.rpartition(".")[2]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    known = [frame for frame in frames if _is_users(frame[0])]
    if not known and not fallback.file:  # A model made only of torch's layers has no line but theirs.
        known = [frame for frame in frames if _LAYER.search(frame[0])]
    if not known:
        return replace(fallback, module=path, module_type=kind)
    file, line, code = known[-1]
    return Origin(path, kind, file, int(line), code.strip(), cell_label(file))


def origin_of_error(error: BaseException, root: torch.nn.Module) -> str:
    """The innermost submodule and the innermost line of the user's on the way to `error`, in words; or nothing."""
    paths = {id(vars(module)): path for path, module in root.named_modules()}
    module = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        # Export may call a module through a proxy, which has the same `__dict__`.
        if isinstance(owner, torch.nn.Module) and (path := paths.get(id(vars(owner)))):
            module = f"\n  in module {path} ({type(owner).__name__})"
    # Inside a branch or a loop the user's code is not run but read by Dynamo, which keeps its own stack.
    frames = [*traceback.extract_tb(error.__traceback__), *(getattr(error, "real_stack", None) or ())]
    own = [frame for frame in frames if _is_users(frame.filename)]
    return module + "".join(
        f"\n  at {cell_label(last.filename) or last.filename}:{last.lineno}: {last.line}" for last in own[-1:]
    )


@lru_cache(maxsize=1024)
def _is_users(file: str) -> bool:
    return not (file.startswith(_NOT_THE_USERS) or _LIBRARY.search(file) or os.path.dirname(file) == _STANDARD)


@contextlib.contextmanager
def recording_origins(module: torch.nn.Module) -> Iterator[None]:
    """Record the origin of each traced op. Export keeps only frames named `forward`, and none in a branch or loop."""
    paths = {id(each): (path, type(each)) for path, each in module.named_modules()}

    def create_node(original: Callable[..., Any], tracer: Any, *args: Any, **kwargs: Any) -> torch.fx.Node:
        node = original(tracer, *args, **kwargs)
        # A graph that is being interpreted hands on its own records.
        if node.op == "call_function" and not torch.fx.traceback.get_current_meta().get("stack_trace"):
            _record(node, paths)
        return node

    with wrapping_tracer("create_node", create_node):
        yield


def _record(node: torch.fx.Node, paths: Mapping[int, tuple[str, type]]) -> None:
    frames, inner = [], None
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if name == "from_module" and file == _EXPORT:
            break
        if file.startswith("<eval_with_key"):
            inner = inner or _replayed(frame)
        elif name == "forward" or _is_users(file):
            frames.append(f'  File "{file}", line {line}, in {name}\n    {linecache.getline(file, line).strip()}\n')
    node.meta["stack_trace"] = "".join(reversed(frames)) + (inner.meta.get("stack_trace") or "" if inner else "")
    # Dynamo names a module by its id, and gives as its path the way that it was reached through closures.
    for key in (inner.meta.get("nn_module_stack") or ()) if inner else ():
        if (number := key.partition("@")[0]).isdigit() and int(number) in paths:
            node.meta[_MODULE_KEY] = paths[int(number)]


def _replayed(frame: FrameType) -> torch.fx.Node | None:
    """Dynamo captures a branch as a graph, which export then runs. This is the node that `frame` is running."""
    graph = getattr(frame.f_locals.get("self"), "graph", None)
    name = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals).split("=")[0].split(":")[0]
    return next((node for node in graph.nodes if node.name == name.strip()), None) if graph else None


class RunOrigins:
    """The origins of the ops of an eager run, from the stack above the frame `outermost`.

    Autograd numbers its nodes as the forward pass makes them, and says which one the backward pass is running. That
    ties a backward op to its forward line. While `given` is set, it stands for what the stack says.
    """

    def __init__(self, module: torch.nn.Module | None, outermost: FrameType) -> None:
        self.given: Origin | None = None
        self.call = 0
        self._outermost = outermost
        self._paths = {id(each): path for path, each in module.named_modules()} if module is not None else {}
        self._known: dict[tuple[Any, ...], Origin] = {}
        self._gradients: dict[int, Origin] = {}  # By the number of the autograd node.
        self._next_number = torch.autograd._get_sequence_nr()
        self._last_gradient = Origin(backward=True)

    def of_current_op(self) -> Origin:
        self.note_autograd_nodes()
        node = torch._C._current_autograd_node()
        if node is None or self._is_recomputing():
            return self.given or self._from_stack(outside_functions=False)
        # What adds a gradient to `.grad` has no number, and belongs with the op that made the gradient.
        self._last_gradient = self._gradients.get(node._sequence_nr(), self._last_gradient)
        return self._last_gradient

    def note_autograd_nodes(self) -> None:
        """Give the current line to the autograd nodes that were made since the last call."""
        end = torch.autograd._get_sequence_nr()
        if end == self._next_number:
            return
        node = torch._C._current_autograd_node()
        if node is None or self._is_recomputing():
            origin = replace(self.given or self._from_stack(outside_functions=True), backward=True)
        else:
            origin = self._gradients.get(node._sequence_nr(), self._last_gradient)
        self._gradients.update(dict.fromkeys(range(self._next_number, end), origin))
        self._next_number = end

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._outermost:
            yield frame
            frame = frame.f_back

    def _is_recomputing(self) -> bool:
        """Whether a checkpoint is running its forward ops again, inside the backward pass."""
        for frame in self._frames():
            if frame.f_code is _RUN_BACKWARD:
                return False
            if frame.f_code.co_filename.endswith(_CHECKPOINT):
                return True
        return False

    def _from_stack(self, outside_functions: bool) -> Origin:
        """With `outside_functions`, the line that applies an `autograd.Function`, and not a line of its `forward`."""
        users = layers = module = traced = None
        for frame in self._frames():
            code = frame.f_code
            if code is _FUNCTION_APPLY and outside_functions and not torch.is_grad_enabled():
                users = layers = module = traced = None
            elif code is _MODULE_CALL:
                if module is None and id(called := frame.f_locals["self"]) in self._paths:
                    module = called
            elif users is None and traced is None and code.co_filename.startswith("<eval_with_key"):
                traced = _replayed(frame)
            elif users is None and _is_users(code.co_filename):
                users = frame
            elif layers is None and code.co_name == "forward" and _LAYER.search(code.co_filename):
                layers = frame
        if traced is not None and (origin := origin_of(traced, Origin())).file:  # An fx graph knows its own lines.
            return replace(origin, call=self.call)
        path, kind = ("", "") if module is None else (self._paths[id(module)], type(module).__name__)
        found = users or layers  # A model made only of torch's layers has no line but theirs.
        file, line = (found.f_code.co_filename, found.f_lineno) if found else ("", None)
        key = (path, kind, file, line, self.call)
        if key not in self._known:
            text = linecache.getline(file, line or 0).strip()
            self._known[key] = Origin(path, kind, file, line, text, cell_label(file), call=self.call)
        return self._known[key]
