"""Before an op is blamed: does the failure repeat, and does its reproducer show it in a process of its own?"""

from __future__ import annotations

import re
from functools import partial

from .._backends.fingerprint import headline, mask, of_tool
from .._backends.outcome import Outcome
from .._scratch import scratch_folder
from .culprit import Culprit
from .script import Script
from .search import Flaky, Search

# What a script may take beyond the backend's time limit, to start Python and import the compiler.
_START_SECONDS = 300
_WHEN_IN_DOUBT = 8


def confirm(search: Search, culprit: Culprit) -> None:
    """Set `culprit.confirmed`, or its `note`. Raises `Flaky` if the failure does not repeat."""
    trials, best = search.trials, search.best
    script = culprit._script
    if script.obstacle:
        culprit.note = f"The reproducer cannot stand alone: {script.obstacle}."
    else:
        seen = trials.call(culprit.program, "reproducer", partial(_reproduce, search, script), must=True)
        assert seen is not None
        if seen._failed and seen.fingerprint == search.outcome.fingerprint:
            culprit.confirmed = True
            return
        culprit.note = f"In a fresh process the reproducer did not fail in the same way. It ended with: {seen.message}"
        search.insist(_WHEN_IN_DOUBT)
    if search.matching(trials.repeat(best, fresh=True)) is None:
        raise Flaky


def _reproduce(search: Search, script: Script) -> Outcome:
    session, outcome = search.trials.session, search.outcome
    timeout = session.backend.timeout
    with scratch_folder() as folder:
        script.write(folder)
        status, output = session.run_script(folder / "repro.py", timeout and timeout + _START_SECONDS)
    if _shows(outcome, status, output):
        return Outcome(outcome.stage, outcome.message, outcome.fingerprint)
    return Outcome("ok" if status == 0 else "run", output.strip().rpartition("\n")[2])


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
