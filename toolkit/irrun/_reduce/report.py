"""A culprit in words: as Markdown for a bug tracker, and as HTML for a notebook."""

from __future__ import annotations

import html
import platform
import re
from typing import TYPE_CHECKING

import numpy as np

from .. import __version__

if TYPE_CHECKING:
    from .culprit import Culprit

_LONGEST = 6000


def markdown(culprit: Culprit) -> str:
    outcome, script = culprit.outcome, culprit._script
    ops = ", ".join(map(_inline, culprit.ops[:8])) + ", ..." * (len(culprit.ops) > 8) or "a program with no ops"
    parts = [f"# {_inline(culprit.backend.name)} fails at stage `{outcome.stage}` on {ops}", status(culprit)]
    parts += ["## Message", _fenced(_shortened(outcome.message))]
    for wrong in outcome._wrong[:3]:
        parts += [f"## Values of {_inline(wrong.label)}"]
        parts += [_fenced(f"expected ({culprit._reference.name})\n{_values(wrong.difference.expected)}")]
        parts += [_fenced(f"actual\n{_values(wrong.difference.actual)}")]
    if not outcome._wrong:
        expected = "\n".join(
            f"{culprit._reference.label(i)}\n{_values(v)}" for i, v in enumerate(culprit._reference.expected[:3])
        )
        parts += ["## Expected", "The program compiles, runs, and gives what eager PyTorch gives:", _fenced(expected)]
    needs = "" if script.is_inline else " It reads its tensors from the `.npz` files that were saved with it."
    parts += ["## To reproduce", f"Run this script; it exits non-zero while the bug is there.{needs}"]
    parts += [_fenced(script.text(), "python")]
    if culprit.nodes:
        parts += ["## Where the ops came from", _fenced("\n".join(node.describe() for node in culprit.nodes[:30]))]
    versions = {**outcome.versions, "irrun": __version__, "platform": f"{platform.system()} {platform.machine()}"}
    parts += ["## Versions", "\n".join(f"- {name} {version}" for name, version in versions.items())]
    if outcome.log.strip():
        log = _fenced(_shortened(outcome.log.strip()))
        parts += [f"<details><summary>The compiler's output</summary>\n\n{log}\n\n</details>"]
    return "\n\n".join(parts) + "\n"


def to_html(culprit: Culprit) -> str:
    outcome = culprit.outcome
    shown = culprit.nodes[:12]
    rows = "".join(
        "<tr>"
        + "".join(
            f'<td style="text-align: left">{html.escape(cell)}</td>' for cell in (node.op, node.name, str(node.origin))
        )
        + "</tr>"
        for node in shown
    )
    more = f"<p>... and {len(culprit.nodes) - len(shown)} more ops</p>" * (len(shown) < len(culprit.nodes))
    return (
        f"<p><b>{html.escape(culprit.backend.name)}</b> fails at stage <b>{outcome.stage}</b> on"
        f"{':' if shown else ' a program with no ops at all.'}</p><table>{rows}</table>{more}"
        f'<pre style="white-space: pre-wrap">{html.escape(outcome._headline())}</pre>'
        f"<p>{html.escape(status(culprit))}</p>"
    )


def status(culprit: Culprit) -> str:
    if culprit.confirmed:
        sentence = "Confirmed: the reproducer fails in the same way in a fresh process."
    else:
        sentence = f"Not confirmed. {culprit.note}"
    if culprit.minimal and not culprit.nodes:
        sentence += " No op is needed: the backend fails on these inputs alone, or on any program."
    return sentence + " The inputs were generated." * culprit.program.inputs_generated


def _values(array: object) -> str:
    array = np.asarray(array)
    return f"{array.dtype.name}{list(array.shape)} {np.array2string(array, threshold=64, max_line_width=110)}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}\n[...]\n{text[-_LONGEST // 2 :]}"


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in `text`, so that it cannot end its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _inline(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks}{' '.join(text.split())}{ticks}"
