"""Which module and which line of the user's code an fx node came from."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Iterator

import torch
from torch.fx.experimental.proxy_tensor import PythonKeyTracer

from ..._graph.model import Origin

_FRAME = re.compile(r'File "(.+)", line (\d+), in \S+(?:\n {4}(.*))?')
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]torch[/\\]|^<(?:eval_with_key|frozen|string)")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__)


def origin_of(node: torch.fx.Node, fallback: Origin) -> Origin:
    """`fallback` fills in what the node does not say, as inside `cond`, where torch records little."""
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    if modules and str(modules[-1][0]).startswith("_empty_nn_module_stack"):  # Export made this node itself.
        return origin_of(next(iter(node.users)), fallback) if node.users else fallback
    path, kind = modules[-1] if modules else (fallback.module, fallback.module_type)
    kind = kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not _is_library(frame[0])]
    if own or (frames and not fallback.file):
        file, line, code = (own or [frame for frame in frames if not frame[0].startswith("<")] or frames)[-1]
        return Origin(path, kind, file, int(line), code.strip())
    return Origin(path, kind, fallback.file, fallback.line, fallback.code)


@contextlib.contextmanager
def recording_helpers() -> Iterator[None]:
    """Have export record the user's helper functions too: by itself it keeps only frames named `forward`."""

    def frames_of_the_model(_: object, stack: traceback.StackSummary) -> traceback.StackSummary:
        ours = max((i for i, frame in enumerate(stack) if os.path.dirname(frame.filename) == _HERE), default=-1)
        return traceback.StackSummary.from_list(
            [
                frame
                for frame in stack[ours + 1 :]
                if frame.name == "forward" or not (_is_library(frame.filename) or _is_standard(frame.filename))
            ]
        )

    hook = "_filter_traceback_frames"
    if hook in vars(PythonKeyTracer):  # Another export of ours is under way, or torch filters by itself.
        yield
        return
    setattr(PythonKeyTracer, hook, frames_of_the_model)
    try:
        yield
    finally:
        delattr(PythonKeyTracer, hook)


def users_frame(error: BaseException) -> str:
    """The innermost line of the user's model on the way to `error`, in words; or nothing."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not (_is_library(frame.filename) or _is_standard(frame.filename) or frame.filename.startswith(_HERE))
    ]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""


_HERE = os.path.dirname(__file__)


def _is_library(file: str) -> bool:
    return file.startswith(_TORCH) or _LIBRARY.search(file) is not None


def _is_standard(file: str) -> bool:
    return os.path.dirname(file) == _STANDARD
