"""The user's own one failing run: the compiler as its manual calls it, with no tool. It is every real case's floor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import planted, work
from .cases import Case


def search(case: Case, folder: Path) -> None:
    source = work.read_onnx(case, folder)[:2] if case.format == "onnx" else work.module(case)
    routes = {"litert": _litert, "onnxruntime": _onnx, "inductor": _inductor}
    run = _load if case.format == "onnx" else routes[case.backend]
    planted.log("start")
    try:
        has_failed = run(*source)
    except Exception as error:
        has_failed = bool(case.message) and work.mentions(error, case.message)
    planted.log("verdict", failed=has_failed)
    if not has_failed:
        raise SystemExit("Error: the compiler does not fail as this case says.")
    planted.log("result", ops=[])


def _load(path: Path, feeds: dict[str, Any]) -> bool:
    import onnxruntime

    onnxruntime.InferenceSession(path).run(None, feeds)
    return False


def _litert(model: Any, args: tuple[Any, ...]) -> bool:
    import litert_torch

    return _is_wrong(litert_torch.convert(model, args), model, args)


def _onnx(model: Any, args: tuple[Any, ...]) -> bool:
    import torch

    return _is_wrong(torch.onnx.export(model, args, dynamo=True, verbose=False), model, args)


def _inductor(model: Any, args: tuple[Any, ...]) -> bool:
    import torch

    return _is_wrong(torch.compile(model), model, args)


def _is_wrong(compiled: Any, model: Any, args: tuple[Any, ...]) -> bool:
    from torch.utils._pytree import tree_leaves

    return work.differ(tree_leaves(compiled(*args)), tree_leaves(model(*args)))
