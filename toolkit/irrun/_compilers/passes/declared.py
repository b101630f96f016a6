"""The search for a bad pass in a compiler that declares its `Passes`."""

from __future__ import annotations

import bisect
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..._formats import parts
from ..._formats.dumps.model import Snapshot
from ..._formats.source import Document
from ..._judge.outcome import Outcome, clears
from ..._support.errors import IrrunError
from ..._support.files import remove
from ..backend import takes_option
from ..compiler import Passes
from .found import FoundPass
from .history import first_wrong
from .live import Live

_DUMP = re.compile(r"(\d+)[-_.](.+)\.\w+")


def search(live: Live, passes: Passes) -> FoundPass:
    """The dumps come first, as they cost one compile and show the pass that does the damage."""
    backend = live.session.backend
    for option in filter(None, (passes.disable, passes.dump)):
        if not takes_option(backend, option):
            raise IrrunError(f"The passes of {backend.name} name the option {option!r}, which its steps do not take.")
    snapshots = _dumped(live, passes.dump) if passes.dump else []
    seen = _in_dumps(live, snapshots) if passes.dump else None
    if seen is not None and (seen or not passes.disable):
        return seen
    found = _by_disabling(live, passes)
    if not found:
        return found if seen is None else replace(seen, reason=f"{seen.reason} {found.reason}")
    made = [index for index, each in enumerate(snapshots) if each.by == found.name]
    if not made:
        return found
    before, after = (live.judge.shown(each) for each in snapshots[made[-1] - 1 : made[-1] + 1])
    return replace(found, before=before, after=after)


def _dumped(live: Live, option: str) -> list[Snapshot]:
    """The program, and what each pass made of it. They end early if the compiler does."""
    folder = Path(tempfile.mkdtemp(dir=live.scratch))

    def empty() -> None:
        remove(folder)
        folder.mkdir()

    live.compile(empty, **{option: str(folder)})
    files = [(int(match[1]), match[2], path) for path in folder.iterdir() if (match := _DUMP.fullmatch(path.name))]
    return [live.source, *(Snapshot(name, partial(_read, path)) for _, name, path in sorted(files))]


def _read(path: Path) -> Document:
    return parts.of_file(path)[0].read()


def _in_dumps(live: Live, snapshots: Sequence[Snapshot]) -> FoundPass:
    if len(snapshots) == 1:
        return live.unnamed("No pass was dumped.")
    narrowed = first_wrong(snapshots, live.judge)
    if (found := live.concluded(narrowed)) is not None:
        return found
    return live.unnamed(f"{narrowed.found.reason} The last dump is that of {snapshots[-1].by}.", narrowed.open)


def _by_disabling(live: Live, passes: Passes) -> FoundPass:
    """Bisect for the shortest start of the pipeline that fails. Where that shows nothing, disable one at a time."""
    disabled = live.option(passes.disable)
    names = [name for name in dict.fromkeys(passes.names) if name not in disabled]

    @cache
    def without(*more: str) -> Outcome:
        return live.check(**{passes.disable: [*disabled, *more]}) if more else live.outcome

    def cure(name: str) -> str:
        return f"{passes.disable}={[*disabled, name]} cures it."

    if live.is_same(without(*names)):
        return live.unnamed("It fails with every pass disabled too.")
    if clears(without(*names), live.outcome):
        last = bisect.bisect_left(range(len(names) - 1), True, key=lambda at: live.is_same(without(*names[at + 1 :])))
        if clears(without(*names[last:]), live.outcome):
            reason = "The passes before this one do no harm, and with it the program fails."
            is_cure = clears(without(names[last]), live.outcome)
            return FoundPass(names[last], f"{reason} {cure(names[last])}" if is_cure else reason, live.outcome)
    # The compiler cannot do without some of its passes.
    for name in reversed(names):
        if clears(without(name), live.outcome):
            return FoundPass(name, cure(name), live.outcome)
    return live.unnamed("Disabling no single pass cures it.")
