"""LiteRT's `find_culprits`, up to its first culprit. It takes no test of ours, so its own is wrapped to be counted."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import planted, work
from .cases import Case


def search(case: Case, folder: Path) -> None:
    model, args = work.started(case)
    import litert_torch
    from litert_torch.debug import culprit, find_culprits

    convert, check = litert_torch.convert, culprit._fx_minifier_checker
    nodes = 0

    def counted(*args: Any, **options: Any) -> Any:
        planted.log("call", nodes=nodes)
        return convert(*args, **options)

    def noted(candidate: Any, *args: Any, **options: Any) -> bool:
        nonlocal nodes
        nodes = len(work.fx_ops(candidate))  # Before LiteRT decomposes them, so that they count as irrun's do.
        failed = check(candidate, *args, **options)
        planted.log("verdict", failed=failed)
        return failed

    litert_torch.convert, culprit._fx_minifier_checker = counted, noted
    found = next(find_culprits(model, args, runtime_errors=True))
    planted.log("result", ops=work.fx_ops(found.graph_module))
