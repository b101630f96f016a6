"""What `work_around` gives: the changed model, and what is known of it."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._compilers.backend import Backend
from ..._compilers.compiler import Switch, setting_of
from ..._formats.source import listed
from ..._graph.model import original_name
from ..._graph.program import Program, format_of
from ..._judge.outcome import Outcome, failure_of, first_line, unknown
from ..._search.culprit import Culprit, reduction_of
from ..._support.errors import IrrunError
from ..._support.files import explained, replacing
from ..._support.markdown import as_html, inline
from ..._support.overwriting import saving
from ..._support.text import count
from .cures import Change, merged
from .subjects import Subject

_MOST_LISTED = 3
_KIND = "work-around"


class WorkAround:
    """It is `ok` if `backend` ran the whole of `model`, and that agreed with the original; `outcome` is that check.

    `changes` has a sentence for each change, and `tried` one for each that did not help. `program` is the changed graph
    of `original`, in which the nodes named in `changed` were replaced. `culprits` are those that are still there.
    """

    def __init__(
        self,
        subject: Subject,
        backend: Backend,
        switches: Sequence[Switch],
        outcome: Outcome | None,
        culprits: Sequence[Culprit],
        tried: Sequence[str],
        ending: str,
    ) -> None:
        self._subject, self._switches, self._ending = subject, switches, ending
        self.backend, self.culprits, self.tried = backend, list(culprits), list(dict.fromkeys(tried))
        self.outcome = unknown("The model was not run.") if outcome is None else outcome
        self.ok = self.outcome.ok
        self.original: Program = subject.original.program
        self.program: Program = subject.workload.program
        self.changes = [
            *map(_of_switch, switches),
            *subject.remarks,
            *(each.sentence for each in merged(subject.changes, self.original)),
        ]
        names = {original_name(node.name) for change in subject.changes for node in change.nodes}
        self.changed = [node.name for node in self.original.entry.walk() if node.name in names]

    @property
    def model(self) -> Any:
        """An `nn.Module` that is called like the original and shares its weights; a `ModelProto`; or the IR's text."""
        return self._subject.model

    @cached_property
    def code(self) -> str:
        """Source that needs no irrun. For PyTorch it defines `patch(model)`; for IR it compiles the saved file."""
        settings = "".join(f"# It also needs {each.name}: {setting_of(each)}\n" for each in self._switches)
        return settings + self._subject.code(self.backend)

    @property
    def summary(self) -> str:
        name, changes = self.backend.name, count(len(self.changes), "change")
        inputs = " on generated inputs" * self.original.inputs_generated
        if self.ok and not self.changes:
            return f"Nothing needs a work-around{inputs}. {first_line(self.outcome)}"
        if self.ok:
            rewrites = [each.rewrite for each in self._subject.changes]
            loss = " It loses precision." * self._subject.is_lossy
            loss = loss or " It is not exact for all inputs." * any(each.caveat for each in rewrites)
            return f"With {changes}, {name} runs the model and agrees with the original{inputs}.{loss}"
        state = f"After {changes} the model" if self.changes else "The model"
        if failure_of(self.outcome):
            state += f" still fails on {name} at stage {self.outcome.stage}: {first_line(self.outcome)}"
        else:
            state += f" is not known to be right on {name}: {first_line(self.outcome)}"
        if self._ending:
            return f"{self._ending} before a work-around was verified. {state}"
        if not self.culprits:
            return f"No work-around was verified. {state}"
        left = listed([reduction_of(each).title for each in self.culprits], _MOST_LISTED)
        tried = f"Tried in vain: {' '.join(self.tried[-_MOST_LISTED:])}" if self.tried else "There was nothing to try."
        more = f" `tried` has all {len(self.tried)}." * (len(self.tried) > _MOST_LISTED)
        return f"No work-around was found for {left}. {tried}{more}"

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write `patch.py` for PyTorch, or else the changed file and `compile.py`; and `report.md`. Gives the folder.

        Files of those names that irrun did not save, or that were changed since, are replaced only with `overwrite`.
        """
        if not isinstance(folder, str | os.PathLike):
            raise IrrunError(f"A work-around is saved into a folder, not {repr(folder)[:80]}.")
        folder, format = Path(os.path.expanduser(folder)), format_of(self.program)
        texts = {"patch.py" if format.is_module else "compile.py": self.code, "report.md": self._report()}
        names = [*texts, *([] if format.is_module else [f"model{format.suffix}"])]
        with explained(f"Cannot save into {folder}"), ExitStack() as stack:
            files = [stack.enter_context(saving(folder / name, _KIND, overwrite)) for name in names]
            folder.mkdir(parents=True, exist_ok=True)
            for path in reversed(files):
                if path.name in texts:
                    with replacing(path) as file:
                        file.write(texts[path.name].encode(errors="backslashreplace"))
                else:
                    format.save(self.program, path)
        return folder

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"- {each}" for each in self.changes)])

    def _repr_html_(self) -> str:
        def items(sentences: Sequence[str]) -> str:
            return f"<ul>{''.join(f'<li>{as_html(each)}</li>' for each in sentences)}</ul>" * bool(sentences)

        def folded(title: str, content: str) -> str:
            return f"<details><summary>{title}</summary>{content}</details>" * bool(content)

        code = f"<pre>{html.escape(self.code)}</pre>" if self.changes else ""
        covered = html.escape("; ".join(self.outcome.covered))
        parts = [
            f"<p>{as_html(self.summary)}</p>",
            items(self.changes),
            folded("What was tried in vain", items(self.tried)),
        ]
        parts += [folded("What was checked", covered), folded("Code", code)]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _report(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.outcome.versions.items())
        sections = {"Changes": self.changes, "Checked": [*self.outcome.covered, versions], "Tried in vain": self.tried}
        lines = [f"# Work-around for {self.backend.name}", "", " ".join(self.summary.split())]
        for title, sentences in sections.items():
            if any(sentences):
                lines += ["", f"## {title}", "", *(f"- {each}" for each in sentences if each)]
        return "\n".join([*lines, ""])


def changes_of(fixed: WorkAround) -> Sequence[Change]:
    """The changes to the model, with the program that replaces each node."""
    return fixed._subject.changes


def has_setting(fixed: WorkAround) -> bool:
    return bool(fixed._switches)


def _of_switch(switch: Switch) -> str:
    return (
        f"The compiler is run with {switch.name}: {inline(setting_of(switch))}. The model is unchanged, so "
        "it is exact. The setting holds for the whole model, which may run slower."
    )
