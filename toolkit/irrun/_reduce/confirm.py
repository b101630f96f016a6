"""Before an op is blamed: does the failure repeat, and does its reproducer show it in a process of its own?"""

from __future__ import annotations

import re
import tempfile
import time
from pathlib import Path

from .._backends import process
from .._backends.fingerprint import headline, mask, of_tool
from .._backends.outcome import Outcome
from .culprit import Culprit
from .search import Flaky, Search

# What a script may take beyond the backend's time limit, to start Python and import the compiler.
_START_SECONDS = 300
_WHEN_IN_DOUBT = 8


def confirm(search: Search, culprit: Culprit) -> None:
    """Set `culprit.confirmed`, or its `note`. Raises `Flaky` if the failure does not repeat."""
    trials, best = search.trials, search.best
    search.insist(_repeats(search))

    script = culprit._script
    if script.obstacle:
        culprit.note = f"The reproducer cannot stand alone: {script.obstacle}."
    else:
        session, timeout = trials.session, trials.session.backend.timeout
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="irrun-") as folder:
            script.write(Path(folder))
            argv = [session.python, str(Path(folder, "repro.py"))]
            status, output = process.run(
                argv, session.environ, session.poll, timeout=timeout and timeout + _START_SECONDS
            )
        culprit.confirmed = _shows(search.outcome, status, output)
        ending = output.strip().rpartition("\n")[2]
        seen = search.outcome if culprit.confirmed else Outcome("ok" if status == 0 else "run", ending)
        trials.record(culprit.program, seen, started, "reproducer")
        if culprit.confirmed:
            return
        culprit.note = f"In a fresh process the reproducer did not fail in the same way. It ended with: {ending}"
        search.insist(_WHEN_IN_DOUBT)
    if not search.matching(trials.repeat(best, fresh=True)):
        raise Flaky


def _repeats(search: Search) -> int:
    """A chance failure shrinks to any op at all, so the less else points to this one, the more repeats."""
    best = search.best
    # A larger candidate that passed can be a fusion that it broke up, but it is also what chance looks like.
    if any(
        outcome is not None and outcome.ok and other.scope is best.scope and other.cut.keep > best.cut.keep
        for other, outcome in search.trials.known.items()
    ):
        return _WHEN_IN_DOUBT
    return 1 if search.outcome.stage == "timeout" else 2 if search.foretold else 4


def _shows(outcome: Outcome, status: int | None, output: str) -> bool:
    if outcome.stage == "crash":
        return status == (outcome._status or 1) or _tool_died(outcome._status, output)
    if outcome.stage == "timeout":
        return status != 0 and "Timeout (" in output
    if outcome.stage == "mismatch":
        return status == 1 and "MISMATCH" in output
    if outcome._cause is None:  # A tool failed. Its own words come before the script's traceback.
        said, _, rest = output.rpartition("Traceback (most recent call last)")
        ending = re.search(r"^subprocess.CalledProcessError: .* (exit status \d+)", rest, re.MULTILINE)
        printed = said.splitlines()  # Imports may have printed something first.
        tails = ("\n".join(printed[start:]) for start in range(min(len(printed), 50) + 1))
        return ending is not None and outcome.fingerprint in (of_tool(outcome.stage, ending[1], each) for each in tails)
    first = headline(outcome._cause["message"].strip().partition("\n")[0])
    lines = [line for line in output.splitlines() if outcome._cause["types"][0] in line]
    return status == 1 and bool(lines) and any(mask(first) in mask(line) for line in output.splitlines())


def _tool_died(status: int | None, output: str) -> bool:
    """Whether a tool that the script ran was killed by the signal that `status` stands for."""
    found = re.search(r"^subprocess.CalledProcessError: .* died with \D*(\d+)", output, re.MULTILINE)
    return found is not None and -int(found[1]) == status
