"""irrun's search, with its defaults."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from . import planted, work
from .cases import LITERT, Case


def _ask_once(backend: str) -> None:
    import irrun

    from .real import earlier

    next(irrun.find_culprits(*earlier(backend), backend=backend, progress=False))


def search(case: Case, folder: Path) -> None:
    if case.is_second:
        _ask_once(case.backend)
    if case.format == "onnx":
        source = work.read_onnx(case, folder)[:2]
        planted.log("start")
    else:
        source = work.started(case)
    import irrun

    if case.planted:
        backend = partial(planted.onnx_backend if case.format == "onnx" else planted.torch_backend, case.fault)
    else:
        backend = irrun.backend(case.backend, requires=LITERT if case.backend == "litert" else None)
    seen = 0

    def catch_up(_: Any = None) -> None:
        nonlocal seen
        for attempt in culprits.history[seen:]:
            seen += 1
            print(attempt, flush=True)
            if not case.planted:  # A real compiler keeps no count.
                planted.log("call", nodes=attempt.ops)
            planted.log("verdict", failed=attempt.stage != "ok")

    culprits = irrun.find_culprits(*source, backend=backend, progress=catch_up)
    culprit = next(culprits, None)
    catch_up()
    if culprit is None:
        raise SystemExit(culprits.summary)
    planted.log(
        "result",
        ops=[(node.name, node.op) for node in culprit.nodes],
        attempts=culprit.attempts,
        repeats=culprit.repeats,
        note="" if culprit.confirmed and culprit.minimal else culprit.note,
    )
    culprits.close()
