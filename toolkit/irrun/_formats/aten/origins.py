"""Which module and which line of the user's code an fx node, or a failure to export, came from."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
import traceback
from dataclasses import replace

import torch

from ..._graph.model import Origin

MODULE_KEY = "irrun_module"  # In a node's meta: the module's path and class, where torch's own record lacks them.

_FRAME = re.compile(r'File "(.+)", line (\d+), in \S+(?:\n {4}(.*))?')
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]torch[/\\]|^<(?:eval_with_key|frozen|string)")
_LAYER = re.compile(r"[/\\]torch[/\\](?:ao[/\\])?nn[/\\]")
_MACHINERY = re.compile(r"torch\.(?:export|fx)\.")
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_STANDARD = sysconfig.get_path("stdlib")


def origin_of(node: torch.fx.Node, fallback: Origin) -> Origin:
    """`fallback` fills in what the node does not say, as inside `cond`, where torch records little."""
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    if modules and str(modules[-1][0]).startswith("_empty_nn_module_stack"):  # Export made this node itself.
        return origin_of(next(iter(node.users)), fallback) if node.users else fallback
    path, kind = node.meta.get(MODULE_KEY) or (modules[-1] if modules else (fallback.module, fallback.module_type))
    kind = kind.__name__ if isinstance(kind, type) else "" if _MACHINERY.match(kind) else kind.rpartition(".")[2]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    known = [frame for frame in frames if is_users(frame[0])]
    if not known and not fallback.file:  # A model made only of torch's layers has no line but theirs.
        known = [frame for frame in frames if _LAYER.search(frame[0])]
    if not known:
        return replace(fallback, module=path, module_type=kind)
    file, line, code = known[-1]
    return Origin(path, kind, file, int(line), code.strip(), _cell(file))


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
    own = [frame for frame in frames if is_users(frame.filename)]
    return module + "".join(
        f"\n  at {_cell(last.filename) or last.filename}:{last.lineno}: {last.line}" for last in own[-1:]
    )


def is_users(file: str) -> bool:
    return not (file.startswith(_NOT_THE_USERS) or _LIBRARY.search(file) or os.path.dirname(file) == _STANDARD)


def _cell(file: str) -> str:
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    label = shell and shell.compile.format_code_name(file)
    return label[1] if label else ""
