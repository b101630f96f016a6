"""Read a folder that `--xla_dump_to` filled."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..._support.errors import IrrunError
from .. import parts
from ..confined import inside
from ..reading import read_program
from ..source import Document
from ..text.decode import decode
from .model import Context, Dump, LazyProgram, Snapshot

_MODULE = r"(?P<module>(?:.*\.)?module_\d+\.(?P<name>.+?))"
_STEP = re.compile(
    rf"{_MODULE}\.(?P<step>\d{{4,}})\.(?P<pipeline>.+?)\.after_(?P<after>.+?)(?:\.before_(?P<before>.+))?\.txt"
)
_END = re.compile(rf"{_MODULE}\.(?:(?P<first>before)|(?:[\w.]+_)?after)_optimizations\.txt")
_NO_PASS = ("pipeline-start", "pipeline-end")


@dataclass(frozen=True)
class Step:
    """The module between two passes. One that a pass writes of its own work has no `before`."""

    path: Path
    number: int
    pipeline: str
    after: str
    before: str


@dataclass(frozen=True)
class Module:
    label: str
    name: str
    first: Path | None = None
    steps: Sequence[Step] = ()
    last: Path | None = None

    @property
    def passes(self) -> list[Step]:
        return [step for step in self.steps if step.before]

    @property
    def next_pass(self) -> str:
        """The pass that was due when the dumps ended, if the compile did not finish."""
        due = self.passes[-1].before if self.passes and not self.last else ""
        return "" if due in _NO_PASS else due

    def snapshots(self) -> list[Snapshot]:
        """The module each time that it changed. `.*` has XLA dump every change; other patterns, only around a match."""
        steps = self.passes
        is_paired = [index > 0 and steps[index - 1].before == step.after for index, step in enumerate(steps)]
        has_every_change = any(not (one or other) for one, other in pairwise(is_paired))
        numbers = {-1, *(step.number for step in self.steps)}
        listed = [(self.first, "", False)]
        for step, paired in zip(steps, is_paired, strict=True):
            alone = paired or (has_every_change and step.number - 1 in numbers)
            listed.append((step.path, "" if step.after in _NO_PASS else step.after, alone))
        found, previous = [], None
        for path, by, alone in (*listed, (self.last, "", False)):
            if path and (content := _content(path)) != previous:
                found.append(Snapshot(by, partial(_read, path), alone, place=path))
                previous = content
        return found


def modules_in(folder: Path) -> list[Module]:
    modules: dict[str, Module] = {}
    steps = defaultdict(list)
    for path in sorted(folder.glob("*module_*.txt")):
        if match := _STEP.fullmatch(path.name) or _END.fullmatch(path.name):
            inside(folder, path.name)
            label = match["module"]
            module = modules.setdefault(label, Module(label, match["name"]))
            if match.re is _STEP:
                step = Step(path, int(match["step"]), match["pipeline"], match["after"], match["before"] or "")
                steps[label].append(step)
            else:
                modules[label] = replace(module, first=path) if match["first"] else replace(module, last=path)
    return [replace(each, steps=sorted(steps[label], key=lambda step: step.number)) for label, each in modules.items()]


def dumps_of(modules: Sequence[Module]) -> list[Dump]:
    """Each file, module after module, beside the one before it."""
    dumps: list[Dump] = []
    for module in modules:
        files = [("optimizations", "before", module.first)]
        for step in module.passes:
            starts = step.after == "pipeline-start"
            files.append((step.pipeline, "before", step.path) if starts else (step.after, "after", step.path))
        previous, earlier = None, b""
        for name, when, path in (*files, ("optimizations", "after", module.last)):
            if path:
                own, content = LazyProgram(partial(_text, path), partial(read_program, path)), _content(path)
                context = Context(own, previous, len(dumps) - 1 if previous else None, module.label, path)
                cut = content.count(b"{") > content.count(b"}") or b"ENTRY" not in content
                dumps.append(Dump(name, when, context, content != earlier if previous else None, cut=cut))
                previous, earlier = own, content
    return dumps


def _text(path: Path) -> str:
    return decode(_content(path))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise IrrunError(f"Cannot read {path}: {error.strerror or error}.") from error


def _read(path: Path) -> Document:
    part = parts.of_file(path)[0]
    if part.section and (part.section.cut or "ENTRY" not in part.section.source.text):
        raise IrrunError(f"{path.name} is cut short.")
    return part.read()
