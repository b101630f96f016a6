"""XLA's HLO passes: their dumps on the engine, and compiles with one of them disabled."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._formats.dumps.model import Snapshot
from ..._formats.dumps.xla import Module, modules_in
from ..._formats.source import listed
from ..._judge.outcome import failure_of
from ..._support.errors import IrrunError
from ..._support.files import remove
from ..passes.found import FoundPass
from ..passes.history import first_wrong, names
from ..passes.live import Live
from .steps import DISABLE, without_pass

_VERIFIER = re.compile(r"(?:Failed after |during context \[)([\w-]+)")
_LONGEST_WITH_CONSTANTS = 5_000_000  # Characters of the program. Every dump repeats its constants.


def search(live: Live) -> FoundPass:
    # With `.*` XLA dumps only what changed. With any other pattern, it dumps after every pass that matches.
    is_wrong = live.outcome.stage in ("mismatch", "run")
    module = _dumped(live, ".*" if is_wrong else ".+")
    if module is None or not module.passes:
        return live.unnamed("XLA stops before its first HLO pass, while it reads the program or translates it to HLO.")
    if not module.last:
        return _stopped(live, module)

    snapshots = module.snapshots()
    if _has_holes(live, snapshots) and len(live.program.to_text()) < _LONGEST_WITH_CONSTANTS:
        snapshots = (_dumped(live, ".*", "--xla_dump_large_constants=true") or module).snapshots()
    snapshots = [live.source, *snapshots]
    narrowed = first_wrong(snapshots, live.judge)
    found = narrowed.found
    if found and live.is_explained_by(found):
        return replace(found, outcome=live.outcome)
    if failure_of(found.outcome) and narrowed.right == 0 and not found.suspects:
        reason = "The program is already wrong before the first pass, as it was translated to HLO."
        return replace(found, reason=reason, outcome=live.outcome)

    # A pass may leave right HLO that XLA then makes wrong code for. Those before it may only prepare the ground.
    suspects = found.suspects if failure_of(found.outcome) else names(each.by for each in snapshots)
    cures = [name for name in suspects if _is_cured(live, name)]
    is_cleared = found.outcome.ok and not narrowed.open and not live.judge.blind
    seen = (
        "The engine finds every dump right, so the fault is in the code made from them." if is_cleared else found.reason
    )
    if not cures:
        return live.unnamed(f"Disabling no single pass cures it. {seen}", narrowed.open)
    position = max(index for index, each in enumerate(snapshots) if each.by == cures[-1])
    before, after = (live.judge.shown(each) for each in snapshots[position - 1 : position + 1])
    also = f" So does disabling {listed(cures[:-1])}, earlier in the pipeline." * (len(cures) > 1)
    return FoundPass(cures[-1], f"--{DISABLE}={cures[-1]} cures it.{also} {seen}", live.outcome, before, after)


def _stopped(live: Live, module: Module) -> FoundPass:
    """The verifier runs after a pass's dump is written, and then says which pass that was."""
    snapshots, name = module.snapshots(), module.next_pass
    blamed = _VERIFIER.search(live.outcome.message)
    if blamed and len(snapshots) > 1 and blamed[1] == snapshots[-1].by:
        before, after = (live.judge.shown(each) for each in snapshots[-2:])
        return FoundPass(blamed[1], "XLA's verifier refuses what this pass made.", live.outcome, before, after)
    if blamed or not name:
        return live.unnamed(f"XLA stops outside its HLO passes, after {module.passes[-1].after}.")
    if _is_cured(live, name):
        reason = f"XLA enters this pass and never leaves it, and --{DISABLE}={name} cures that."
    elif live.outcome.stage == "timeout":
        return live.unnamed(f"XLA ran out of time in {name}, but disabling that does not cure it.", [name])
    else:
        reason = "XLA enters this pass and never leaves it. The program fails without the pass too."
    return FoundPass(name, reason, live.outcome, live.judge.shown(snapshots[-1]))


def _dumped(live: Live, pattern: str, *more: str) -> Module | None:
    folder = Path(tempfile.mkdtemp(dir=live.scratch))
    flags = [*live.option("xla_flags"), f"--xla_dump_to={folder}", f"--xla_dump_hlo_pass_re={pattern}", *more]
    live.compile(lambda: remove(folder), xla_flags=flags)
    return next(iter(modules_in(folder)), None)


def _has_holes(live: Live, snapshots: Sequence[Snapshot]) -> bool:
    """XLA leaves constants of more than ten elements out of its dumps."""
    programs = (live.judge.shown(each) for each in (snapshots[0], snapshots[-1]))
    return any(program and program.missing for program in programs)


def _is_cured(live: Live, name: str) -> bool:
    try:
        return live.is_cured(xla_flags=without_pass(live.option("xla_flags"), name))
    except IrrunError:
        return False
