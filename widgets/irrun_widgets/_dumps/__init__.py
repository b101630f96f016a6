"""The dumps of a pipeline, in order. None is parsed until it is looked at, so a log may hold thousands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import irrun
from irrun import FoundPass, IrrunError, Program
from irrun._formats.notes import is_truncated
from irrun._formats.text.decode import decode
from irrun._verbs.passes import mlir_log, xla_dump
from irrun._verbs.passes.dump_files import saved_dumps

from .._sides import Reading
from .dump import Dump
from .log import dumps_in


def has_dumps(source: Any) -> bool:
    """Whether it is a log with several dumps, a folder of XLA's, or a list of programs."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(each, Program) for each in source)
    modules, entries = saved_dumps(source)
    return bool(modules) or len(entries) > 2


def dumps_of(source: Any) -> list[Dump]:
    if isinstance(source, FoundPass):
        return _of_saved(source._dumps) if source._dumps else _of_found(source)
    if isinstance(source, list | tuple):
        if source and all(isinstance(each, Dump) for each in source):
            return list(source)
        if not has_dumps(source):
            raise IrrunError("A list of pass dumps holds one program or more, as irrun.load_all gives them.")
        return _of_programs(source)
    modules, entries = saved_dumps(source)
    return _of_saved(modules or entries) or _of_programs(irrun.load_all(source))


def _of_saved(found: Sequence[Any]) -> list[Dump]:
    if found and isinstance(found[0], xla_dump.Module):
        dumps: list[Dump] = []
        for module in found:
            dumps += _of_module(module, len(dumps))
        return dumps
    return dumps_in(found)


def _of_module(module: xla_dump.Module, offset: int) -> list[Dump]:
    files = [("optimizations", "before", module.first)]
    for step in module.passes:
        starts = step.after == "pipeline-start"
        files.append((step.pipeline if starts else step.after, "before" if starts else "after", step.path))
    files.append(("optimizations", "after", module.last))
    dumps: list[Dump] = []
    last = None
    for name, when, path in files:
        if path:
            own, content = Reading(partial(_text_of, path), partial(irrun.load, path)), xla_dump.content_of(path)
            previous, since = (dumps[-1]._own, offset + len(dumps) - 1) if dumps else (None, None)
            changed, last = content != last if dumps else None, content
            cut = content.count(b"{") > content.count(b"}") or b"ENTRY" not in content
            dumps.append(Dump(name, when, module.label, own, previous, since, changed, cut=cut, _source=path))
    return dumps


def _text_of(path: Path) -> str:
    return decode(xla_dump.content_of(path))


def _of_programs(programs: Sequence[Program]) -> list[Dump]:
    dumps: list[Dump] = []
    seen: dict[str, int] = {}
    names = {program.entry.name for program in programs}
    for index, program in enumerate(programs):
        header = next((dump for dump, _, _ in mlir_log.between_headers(f"*** {program.title} ***") if dump), None)
        # XLA renames its one entry.
        since = seen.get(program.entry.name, index - 1 if index and program.format == "hlo" else None)
        dumps.append(
            Dump(
                header.argument or header.name if header else program.title or f"Program {index + 1}",
                "" if header is None else "before" if header.before else "after",
                "",
                Reading.of(program),
                None if since is None else dumps[since]._own,
                since,
                failed=bool(header and header.failed),
                cut=is_truncated(program),
                function=program.entry.name if len(names) > 1 else "",
            )
        )
        seen[program.entry.name] = index
    return dumps


def _of_found(found: FoundPass) -> list[Dump]:
    name, dumps = found.name or ", ".join(found.suspects) or "the failure", list[Dump]()
    for when, program in (("before", found.before), ("after", found.after)):
        if program is not None:
            previous, since = (dumps[0]._own, 0) if dumps else (None, None)
            dumps.append(Dump(name, when, "", Reading.of(program), previous, since))
    return dumps
