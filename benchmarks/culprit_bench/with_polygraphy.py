"""`polygraphy debug reduce`, as its guide advises: bisect, then go through what is left in linear mode."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import onnx
from polygraphy.json import save_json

from . import planted, work
from .cases import Case
from .onnx_check import FAILS


def search(case: Case, folder: Path) -> None:
    path, inputs, wanted = work.read_onnx(case, folder)
    save_json([inputs], "inputs.json")
    check = [sys.executable, "-m", "culprit_bench.onnx_check", case.fault, case.message]
    planted.log("start")
    if subprocess.run([*check, str(path)], check=False).returncode not in FAILS:
        raise SystemExit("the whole model does not fail")
    data = ["--load-inputs", "inputs.json"]
    for mode in ("bisect", "linear"):
        reduce = [str(Path(sys.executable).with_name("polygraphy")), "debug", "reduce", str(path), "--mode", mode]
        path = Path(f"{mode}.onnx")
        options = ["--output", str(path), *data, "--fail-code", *map(str, FAILS)]
        if status := subprocess.run([*reduce, *options, "--check", *check, "polygraphy_debug.onnx"]).returncode:
            raise SystemExit(status)
        nodes = [node for node in onnx.load(path).graph.node if node.op_type != "Constant"]
        planted.log("result", ops=[(node.name, f"onnx.{node.op_type}") for node in nodes])
        if len(nodes) <= len(wanted):  # A user would stop here.
            break
        data = []  # The reduced model has other inputs.
