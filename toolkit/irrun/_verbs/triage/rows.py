"""What became of one case and which op that is about; and the journal that keeps these rows.

A journal is lines of JSON, only ever appended. docs/stored-formats.md describes them.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..._graph.analysis import Dependencies
from ..._graph.program import Program
from ..._graph.roles import essential_ops
from ..._judge.assess import RULE
from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN, Outcome, failure_of, wrong_in
from ..._runner.diagnostics import headline, unquoted
from ..._support.errors import IrrunError
from ..._support.files import cache_folder
from ..._support.records import Records
from ..._support.version import __version__

SKIPPED = "skipped"
NO_FAILURE = ("ok", SKIPPED, UNKNOWN)  # The stages of a row at which the compiler is not at fault.
_KEPT = 4000  # Characters of a message, and of a log.
_QUOTED_OP = re.compile(r"""['"]([a-z_][a-z\d_]*(?:\.\w+)+)['"] op\b|\bop(?:eration)?:? ['"](\w+(?:\.\w+)+)['"]""")
# They hold or end a body, or stand for another op, so a message that names one says nothing of what failed.
_STRUCTURE = ("builtin.", "func.", "util.", "hal.executable", "vm.module", "torch.operator", "torch.constant.")
_HEADER = {"format": "irrun-triage", "version": 1}


@dataclass(frozen=True)
class Row:
    """The result of one case.

    `installation` is the digest of the backend as it was installed for programs of `format`. `setup` also covers the
    irrun that judged it.
    """

    stage: str
    fingerprint: str = ""
    op: str = ""
    message: str = ""
    log: str = ""
    ops: int = 0
    seconds: float = 0.0
    reference: str = ""
    inputs_generated: bool = False
    entry: str = ""
    format: str = ""
    setup: str = ""
    installation: str = ""

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Row | None:
        """None if a field is missing or of another type. The `setup` of the first journals is an `installation`."""
        blank, record = cls(""), {"installation": record.get("setup"), **record}
        values: dict[str, Any] = {field.name: record.get(field.name) for field in fields(cls)}
        is_whole = all(type(value) is type(getattr(blank, name)) for name, value in values.items())
        return cls(**values) if is_whole else None

    @property
    def is_compilers_own(self) -> bool:
        """Whether the compiler failed with no part of irrun's in it, so that the row holds under any irrun.

        irrun judges results, and generates inputs. In a file of several programs, it passed those before this one.
        """
        if self.stage in (*NO_FAILURE, "mismatch") or self.entry:
            return False
        failure = Failure.read(self.fingerprint)
        # The first journals have a crash where someone killed the worker.
        return failure.kind != "SIGKILL" and not (failure.hangs_on_values and self.inputs_generated)


def setup_of(installation: str) -> str:
    """A digest of an installation together with this irrun and its rule of what is right."""
    return hashlib.sha256(ascii((installation, __version__, RULE)).encode()).hexdigest()[:32]


def row_of(program: Program, outcome: Outcome, reference: str, installation: str) -> Row:
    failure = failure_of(outcome)
    op = _op(program, outcome) if failure else ""
    if failure and failure.stage == "mismatch":  # Only its op tells a wrong number from an unrelated one.
        failure = replace(failure, identity=op)
    return Row(
        outcome.stage,
        failure.fingerprint if failure else outcome.fingerprint,
        op,
        _shortened(outcome.message),
        _shortened(outcome.log) if failure else "",
        ops=len(essential_ops(program)),
        reference=reference,
        inputs_generated=program.inputs_generated,
        format=program.format,
        setup=setup_of(installation),
        installation=installation,
    )


def _op(program: Program, outcome: Outcome) -> str:
    """The op that the message names, or the only kind that can be at fault. Nothing, rather than a guess."""
    if wrong := wrong_in(outcome):
        needed = Dependencies(program.entry).ancestors({wrong[0].value.name})
        nodes = tuple(node for position, node in enumerate(program.nodes) if position in needed)
        program = replace(program, entry=replace(program.entry, nodes=nodes))
    kinds = set(essential_ops(program))
    if outcome.stage != "mismatch":
        text = _said(outcome.message)
        quoted = ("".join(match) for match in _QUOTED_OP.findall(text))
        if named := next((op for op in quoted if not op.startswith(_STRUCTURE)), None):
            return named
        kinds = {op for op in kinds if _is_named(op, text)} or kinds
    return kinds.pop() if len(kinds) == 1 else ""


def _is_named(op: str, text: str) -> bool:
    """Whether a compiler's message names the op. A bare `add` may be English, but ONNX's capitals are not."""
    short = op.rpartition(".")[2]
    bare = rf"|(?<=[\w,] ){re.escape(short)}\b|\b{re.escape(short)}\(\d" if op.startswith("onnx.") else ""
    return bool(re.search(rf"\b{re.escape(op)}(?!\.?\w){bare}", text))


def _said(message: str) -> str:
    """The first complaint alone, without the lines of the program that it quotes."""
    return unquoted(re.split(r"(?<=\S) \S+:\d+:\d+: error: ", headline(message))[0], message)


def _shortened(text: str) -> str:
    return text if len(text) <= _KEPT else f"{text[: _KEPT * 3 // 4]}\n[...]\n{text[-_KEPT // 4 :]}"


class Journal:
    """The file at `path`, or else the cache's for the backend of this `digest`. Several runs may share one.

    Only one that the user named must be usable, since no result depends on it.
    """

    def __init__(self, path: Path | None, digest: str) -> None:
        self.path = (path or cache_folder() / "triage" / f"{digest}.r2.v1.jsonl").expanduser().absolute()
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._file: Records | None = None
        if path is None:
            with contextlib.suppress(IrrunError, OSError):
                if (earlier := self.path.with_name(f"{digest}.v1.jsonl")).exists():  # The cache's first name for it.
                    self._read(_opened(earlier), earlier)
        try:
            self._file = _opened(self.path)
        except IrrunError as error:
            if path is not None:
                raise
            self._give_up(error)
        else:
            self._read(self._file, self.path)

    def answer(self, case: str, installation: Callable[[str], str]) -> Row | None:
        """The earlier result that still holds for the case of this digest. `installation` gives today's for a format.

        That is the last of this irrun's, or else the last of another's if it was the compiler's own failure.
        """
        rows = self._rows.get(case, [])[::-1]
        if own := next((row for row in rows if row.setup == setup_of(installation(row.format))), None):
            return own
        other = next((row for row in rows if row.installation == installation(row.format)), None)
        return other if other and other.is_compilers_own else None

    def add(self, case: str, row: Row) -> None:
        try:
            if self._file is not None:
                self._file.add({"case": case, **asdict(row)})
        except IrrunError as error:
            self._give_up(error)

    def _read(self, file: Records, path: Path) -> None:
        if file.header.get("format") != _HEADER["format"]:
            raise IrrunError(f"{path} is not a journal of triage. Remove it, or name another file with journal=.")
        if (version := file.header.get("version")) != _HEADER["version"]:
            raise IrrunError(f"{path} is a journal of version {version}; this irrun reads {_HEADER['version']}.")
        for record in file.found:
            if isinstance(case := record.get("case"), str) and (row := Row.from_json(record)):
                self._rows[case].append(row)

    def _give_up(self, error: IrrunError) -> None:
        self._file = None
        warnings.warn(f"{error} triage goes on, but a later call cannot resume from here.", stacklevel=2)


def _opened(path: Path) -> Records:
    return Records(path, _HEADER, "journal", "Name another file with journal=.")
