"""Run one row in a fresh process, watch its time and memory, and sum up its log."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from irrun._runner import environments

from .cases import LITERT, POLYGRAPHY, Case
from .planted import LOG

_TICK = 1.0  # Finding the children reads every process, and the tools need the cores.
_OF_WORKERS = ("TORCH_WARM_POOL", "TORCHINDUCTOR_COMPILE_THREADS", "TORCH_COMPILE_CACHE_KEY_TAG")  # No user sets these.
_SETUP_SECONDS = 1800  # For all that comes before the first run has failed.

Event = dict[str, Any]


def measure(case: Case, tool: str, folder: Path, limit: float) -> dict[str, Any]:
    """`folder` is the case's own. Each tool works, and leaves its output, in a folder below it."""
    python, here = _python("litert" if (tool, case.backend) == ("own", "litert") else tool), folder / tool
    if case.backend == "litert":
        _python("litert")  # So that irrun does not install it on the clock.
    here.mkdir(parents=True)
    log, output = here / "log.jsonl", here / "output.txt"
    log.touch()

    def start(python: str, job: str) -> subprocess.Popen[bytes]:
        argv = [python, "-m", "culprit_bench", job, json.dumps(asdict(case)), str(folder)]
        environ = {**environments.variables(python), "PYTHONPATH": str(Path(__file__).parents[1]), LOG: str(log)}
        environ = {name: value for name, value in environ.items() if name in os.environ or name not in _OF_WORKERS}
        environ["TORCHINDUCTOR_CACHE_DIR"] = str(here / "inductor")
        with output.open("w") as file:
            return subprocess.Popen(argv, cwd=here, env=environ, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    if case.format == "onnx" and not (folder / "model.onnx").exists() and start(sys.executable, "write_onnx").wait():
        raise SystemExit(f"Cannot make the model for {' '.join(case.words)}:\n{output.read_text()[-3000:]}")
    if case.backend == "inductor" and start(python, "use_inductor").wait():
        raise SystemExit(f"Inductor does not work here:\n{output.read_text()[-3000:]}")
    job = start(python, tool)
    peak, ended, late = _watch(job, log, limit)
    trouble = late or (job.returncode and f"failed: {_last_error(output) or f'status {job.returncode}'}") or ""
    return {**_summary(_events(log), ended, trouble), "peak": peak}


def _python(tool: str) -> str:
    if tool == "litert":
        return environments.build(sys.executable, LITERT, ["torch"])
    if tool == "polygraphy":
        same = [f"{name}=={version(name)}" for name in ("onnx", "onnxruntime")]
        return environments.build(sys.executable, [*POLYGRAPHY, *same], [])
    return sys.executable


def _watch(job: subprocess.Popen[bytes], log: Path, limit: float) -> tuple[int, float, str]:
    """The peak of the memory that the job and its children hold together, when it ended, and why if it was stopped."""
    root, peak, first = psutil.Process(job.pid), 0, None
    deadline = time.time() + _SETUP_SECONDS
    try:
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):  # A child may end while it is being read.
                peak = max(peak, sum(map(_memory, (root, *root.children(recursive=True)))))
            if first is None and (first := _first(_events(log), "verdict")) is not None:
                deadline = first["time"] + limit
            if time.time() > deadline:
                return peak, time.time(), "stopped at the limit" if first else "stopped before its first run ended"
            time.sleep(_TICK)
        return peak, time.time(), ""
    finally:
        if job.poll() is None:
            for each in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            job.wait()


def _memory(process: psutil.Process) -> int:
    """With each shared page divided among those that have it, where the system can tell."""
    facts = process.memory_full_info()
    return getattr(facts, "pss", facts.rss)


def _events(log: Path) -> list[Event]:
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]  # The last line may be half written.


def _first(events: list[Event], kind: str) -> Event | None:
    return next((each for each in events if each["event"] == kind), None)


def _last_error(output: Path) -> str:
    lines = output.read_text(errors="replace").strip().splitlines()
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|\[!\]", line)]
    return (errors or lines or [""])[-1][:160]


def _summary(events: list[Event], ended: float, trouble: str) -> dict[str, Any]:
    calls, failing = [], []
    for each in events:
        if each["event"] == "call":
            calls.append(each["nodes"])
        elif each["event"] == "verdict" and each["failed"] and calls:
            failing.append(calls[-1])
    row: dict[str, Any] = {"ops": calls[0] if calls else None, "calls": len(calls), "nodes": sum(calls)}
    start, first, wanted = (_first(events, kind) for kind in ("start", "verdict", "wanted"))
    result, notes = _first(events[::-1], "result"), [trouble]
    if start and first:
        finished = result if result and not trouble else {"time": ended}
        row["first"] = first["time"] - start["time"]
        row["search"] = finished["time"] - first["time"]
    if result and wanted and result["ops"]:
        held = {word for op in result["ops"] for word in op}
        row["result"], row["holds"] = len(result["ops"]), bool(wanted["ops"]) and held.issuperset(wanted["ops"])
        row["repeats"] = result.get("repeats")
        notes.append(result.get("note", ""))
        if result.get("attempts", len(calls)) != len(calls):
            notes.append(f"it counts {result['attempts']} calls itself")
    if trouble and failing:
        notes.append(f"its smallest failing candidate had {min(failing):,} ops")
    return {**row, "finished": not trouble, "note": "; ".join(filter(None, notes))}
