"""IREE's pipeline, from the dumps of `iree-compile`."""

from __future__ import annotations

from dataclasses import replace

from ..._engine.dialects import has_kernels
from ..._formats.dumps.mlir import Entry, entries_of, snapshots_of, unfinished
from ..._graph.program import Program, format_of
from ..._judge.outcome import failure_of
from ..._support.scratch import require_room
from ..compiler import Step
from ..passes.found import FoundPass
from ..passes.history import first_wrong, holding
from ..passes.live import Live
from .steps import command

_COMPILE = """\
source = {source}
elide = {elide} * (len(source) > {limit})
with open({log!r}, "wb") as log:
    argv = [find_tool("iree-compile"), *{arguments}, *elide]
    status = subprocess.run(argv, input=source.encode(), stdout=subprocess.DEVNULL, stderr=log).returncode
if status in (-9, -15, -2, -1):  # Killed from outside, which is no fault of its last pass.
    raise subprocess.CalledProcessError(status, argv)"""

_ELIDE = ["--mlir-elide-elementsattrs-if-larger=64", "--mlir-elide-resource-strings-if-larger=64"]
_EVERY_PASS = ["--mlir-print-ir-before-all", "--mlir-print-ir-after-all"]
# Characters of source up to which dumps keep their constants. A pass such as `cse` is dumped hundreds of times.
_SHOWN, _JUDGED = 200_000, 20_000_000


def search(live: Live) -> FoundPass:
    if live.outcome.stage in ("compile", "crash", "timeout"):
        # Without their regions, thousands of dumps are a few lines each.
        entries, status = _dumps(live, [*_EVERY_PASS, "--mlir-print-skip-regions"], 0)
        if "Unknown command line argument" in entries[0].text:
            entries, status = _dumps(live, _EVERY_PASS, 0)
        if status != 0:
            return _stopped(live, entries, status)
        if live.outcome.stage == "compile":
            return live.unnamed("The failure goes away once passes are dumped and run on a single thread.")
    return _miscompiled(live)


def _stopped(live: Live, entries: list[Entry], status: int | None) -> FoundPass:
    failed = next((each for each in entries if each.failed), None)
    entry = failed or unfinished(entries)
    if entry is None:
        where = f"after its last pass, {entries[-1].name}" if entries[-1].header else "before its first pass"
        return live.unnamed(f"iree-compile stops {where}.")
    if status is None or live.outcome.stage != ("crash" if status < 0 else "compile"):
        how = "ran out of time in" if status is None else "fails in another way, in"
        return live.unnamed(f"With its passes dumped, iree-compile {how} {entry.name}.", [entry.name])
    flags = [f"--mlir-print-ir-before={entry.name}", "--mlir-print-ir-after-failure", "--mlir-print-ir-module-scope"]
    entries, _ = _dumps(live, flags, _SHOWN)
    if len(entries) == 1:  # A pass that is not registered cannot be asked for by name.
        entries, _ = _dumps(live, ["--mlir-print-ir-before-all", *flags[1:]], 0)
    end = next((index for index, each in enumerate(entries) if each.failed), len(entries))
    started = [each for each in entries[:end] if each.name == entry.name]
    before, after = (_shown(live, each) for each in (started[-1:], entries[end : end + 1]))
    reason = (
        "iree-compile marks this pass as failed." if failed else "iree-compile enters this pass and never leaves it."
    )
    return FoundPass(entry.name, reason, live.outcome, before, after)


def _miscompiled(live: Live) -> FoundPass:
    """The engine can follow only the input conversion: that ends in linalg."""
    flags = ["--compile-to=input", "--mlir-print-ir-after-all", "--mlir-print-ir-after-change"]
    entries, _ = _dumps(live, flags, _JUDGED)
    given = live.session.lowered(live.program) or format_of(live.judge.original).for_compiler(live.judge.original)
    first = replace(entries[0], text=given.decode(), file="<input>")
    is_imported = bool(live.session.compiler.lowered)
    snapshots = [live.source] * is_imported + snapshots_of([first, *entries[1:]], complete=True, runs=has_kernels)
    narrowed = first_wrong(snapshots, live.judge)
    found = narrowed.found
    if (answer := live.concluded(narrowed)) is not None:
        if is_imported and narrowed.right == 0 and not found:
            return replace(answer, reason=f"{answer.reason} That may be the work of IREE's importer.")
        return answer
    if not narrowed.open or live.judge.blind:
        return live.unnamed(f"{found.reason} Passes after the input conversion, and the runtime, were not examined.")
    before, after = (live.judge.shown(each) for each in snapshots[narrowed.right : narrowed.right + 2])
    reason = f"{found.reason} The fault is in {narrowed.open[0]}, a later pass or the runtime."
    return FoundPass(None, reason, live.outcome, before, after, narrowed.open)


def _dumps(live: Live, flags: list[str], limit: int) -> tuple[list[Entry], int | None]:
    """What `iree-compile` prints with more flags, and its exit status, unless it ran out of time."""
    backend, log = live.session.backend, live.scratch / "iree-compile.log"
    options = {**backend.options, "flags": [*live.option("flags"), "--mlir-disable-threading", *flags]}
    arguments = command(live.program, "-", **options)[1:-2]
    source = live.session.compiler.lowered or "model"
    code = _COMPILE.format(source=source, elide=_ELIDE, limit=limit, log=str(log), arguments=arguments)
    log.touch()
    status, outcome = live.session.evaluate(
        live.program, [*live.steps_until("compile"), Step("compile", code)], "status"
    )
    require_room()
    failure = failure_of(outcome)
    return entries_of(log.read_text("utf-8", "replace"), "<iree-compile>"), failure.status if failure else status


def _shown(live: Live, entries: list[Entry]) -> Program | None:
    program = entries[0].program() if entries else None
    return program and holding(program, live.program)
