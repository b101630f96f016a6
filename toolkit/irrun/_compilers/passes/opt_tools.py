"""`find_pass` for a `command` that is one of MLIR's `*-opt` tools, which all dump their passes in the same way."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from ..._formats.dumps.mlir import entries_of
from ..._graph.program import arguments_of, format_of
from ..._judge.outcome import failure_of
from ..._support.scratch import require_room
from ..compiler import Step
from .found import FoundPass
from .live import Live
from .saved import Request, in_log

_FLAGS = [f"--mlir-{each}" for each in ("disable-threading", "print-ir-before-all", "print-ir-after-all")]
_DUMP = """\
with open({log!r}, "wb") as log:
    status = subprocess.run([tool, *argv[1:], *{flags}], stdout=subprocess.DEVNULL, stderr=log).returncode"""


def search(live: Live) -> FoundPass | None:
    """None for any other tool. One that succeeds is searched too, since only the engine can tell a wrong result."""
    argv = live.option("argv")
    if format_of(live.program).language != "mlir" or not re.fullmatch(r".+-opt(-\d+)?", os.path.basename(argv[0])):
        return None
    log = live.scratch / "passes.log"
    log.touch()
    code = _DUMP.format(log=str(log), flags=[each for each in _FLAGS if each not in argv])
    live.session.evaluate(live.program, [*live.steps_until("compile"), Step("compile", code)], "status")
    require_room()
    entries = entries_of(log.read_text("utf-8", "replace"), f"<{os.path.basename(argv[0])}>")
    if len(entries) < 2:
        return live.unnamed("The tool dumped no pass.")
    args = None if live.program.inputs_generated else arguments_of(live.program)
    found = in_log(entries, Request(args, entry=live.program.entry.name, tolerance=live.session.tolerance))
    is_same = found.outcome.stage in ("compile", "crash") or not found
    return replace(found, outcome=live.outcome) if failure_of(live.outcome) and is_same else found
