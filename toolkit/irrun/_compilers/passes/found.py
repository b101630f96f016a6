"""The answer of `find_pass`."""

from __future__ import annotations

import difflib
import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..._graph.program import Program
from ..._judge.outcome import Outcome, failure_of, first_line
from ..._support.errors import IrrunError

_LINES = 200
_WIDTH = 300
_MOST_COMPARED = 5000  # difflib takes quadratic time.


@dataclass(frozen=True, eq=False, repr=False)
class FoundPass:
    """The first pass that breaks a program. It is false, and `name` is None, if no single pass could be shown to.

    `reason` gives the evidence, or says how far the search got, and `suspects` lists the passes that it could not tell
    apart. `before` and `after` are the IR around the pass or the suspects, where there is any; they may be invalid or
    cut short. `outcome` is the failure itself, and is `ok` if all was judged and right, or at stage "unknown"
    if none was seen but something could not be judged.
    """

    name: str | None
    reason: str
    outcome: Outcome
    before: Program | None = None
    after: Program | None = None
    suspects: tuple[str, ...] = ()
    _dumps: Sequence[Any] = ()
    _place: Any = None

    def __bool__(self) -> bool:
        return self.name is not None

    def __repr__(self) -> str:
        failure = f"\n  {self.outcome.stage}: {first_line(self.outcome)}" if failure_of(self.outcome) else ""
        return f"<FoundPass {title_of(self)}. {self.reason}{failure}>"

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{html.escape(title_of(self))}</b>. {html.escape(self.reason)}</p>"]
        if failure_of(self.outcome):
            parts.append(self.outcome._repr_html_())
        before, after = _lines(self.before), _lines(self.after)
        shown = {"Before": before, "After": after}
        if before and after and max(len(before), len(after)) <= _MOST_COMPARED:
            changes = difflib.unified_diff(before, after, "before", "after", lineterm="")
            shown = {"What changed": list(islice(changes, _LINES + 1)), **shown}
        for label, lines in shown.items():
            if lines:
                text = "\n".join(line[:_WIDTH] for line in lines[:_LINES]) + "\n..." * (len(lines) > _LINES)
                parts.append(f"<details><summary>{label}</summary><pre>{html.escape(text)}</pre></details>")
        return "".join(parts)


def title_of(found: FoundPass) -> str:
    unnamed = "No failure found" if found.outcome.ok else "No pass named" if failure_of(found.outcome) else "Not judged"
    return (found.name or unnamed) + (" (on generated inputs)" if found.outcome.inputs_generated else "")


def searched_dumps(found: FoundPass) -> Sequence[Any]:
    """The entries of the saved log, or the modules of the folder, that were searched. None for a live compiler."""
    return found._dumps


def failing_dump(found: FoundPass) -> Any:
    """The entry or the file that shows the failure, or None."""
    return found._place


def _lines(program: Program | None) -> list[str]:
    try:
        return program.to_text().splitlines() if program else []
    except IrrunError:
        return []
