"""A culprit in words: as Markdown for a bug tracker, and as HTML for a notebook."""

from __future__ import annotations

import html
import platform
import shlex
from typing import TYPE_CHECKING

import numpy as np

from .. import __version__
from .._markdown import fenced, inline
from .ir_script import program_file
from .weights import FILLING

if TYPE_CHECKING:
    from .._explain.explanation import Explanation
    from .culprit import Culprit

LOWERED_FILE = "lowered.mlir"
_LONGEST = 6000


def markdown(culprit: Culprit, explanation: Explanation | None) -> str:
    outcome, script, program = culprit.outcome, culprit._script, culprit.program
    ops = ", ".join(map(inline, culprit.ops[:8])) + ", ..." * (len(culprit.ops) > 8) or "a program with no ops"
    parts = [f"# {inline(culprit.backend.name)} fails at stage `{outcome.stage}` on {ops}", status(culprit)]
    parts += ["## Message", fenced(_shortened(outcome.message))]
    if explanation is not None:
        parts += ["## What it depends on", "\n".join(f"- {line}" for line in explanation.splitlines())]
    parts += _values(culprit)
    if program.format != "aten":
        language = {"onnx": "text", "hlo": "text"}.get(program.format, "mlir")
        parts += ["## The program", f"In {inline(program_file(program))}, with its inputs in `inputs.npz`:"]
        parts += [fenced(_shortened(program.to_text()), language)]
    parts += ["## To reproduce"]
    if lines := command_lines(culprit):
        needs_run = outcome.stage not in ("convert", "compile") and culprit.backend._recipe.name != "command"
        rest = " What that gives may have to be run to show the bug, as the script does." * needs_run
        parts += [f"The command line, in the saved folder.{rest}", fenced("\n".join(lines), "sh")]
    needs = "" if script.is_inline else " It reads the files that were saved with it."
    parts += [f"Run `python repro.py`; it exits non-zero while the bug is there.{needs}"]
    parts += [fenced(script.text(), "python")]
    if culprit.nodes:
        parts += ["## Where the ops came from", fenced("\n".join(node.describe() for node in culprit.nodes[:30]))]
    versions = {**outcome.versions, "irrun": __version__, "platform": _platform(program.format)}
    parts += ["## Versions", "\n".join(f"- {name} {version}" for name, version in versions.items())]
    if outcome.log.strip():
        log = fenced(_shortened(outcome.log.strip()))
        parts += [f"<details><summary>The compiler's output</summary>\n\n{log}\n\n</details>"]
    return "\n\n".join(parts) + "\n"


def compiles_lowered(culprit: Culprit) -> bool:
    """Whether the backend's command takes what an importer made of the program, and not the program's own file."""
    return culprit.backend._recipe.command is not None and culprit._is_lowered


def command_lines(culprit: Culprit) -> list[str]:
    """Empty for a compiler that is only a library."""
    backend, program = culprit.backend, culprit.program
    recipe, file, commands = backend._recipe, program_file(program), []
    if recipe.command and recipe.lowered and program.format == "onnx":
        commands.append(["iree-import-onnx", file, "-o", LOWERED_FILE])
    if recipe.command and (not recipe.lowered or compiles_lowered(culprit)):
        commands.append(recipe.command(program, LOWERED_FILE if recipe.lowered else file, **backend.options))
    return list(map(shlex.join, commands))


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
        f"{'' if culprit._explanation is None else culprit._explanation._repr_html_()}"
    )


def status(culprit: Culprit) -> str:
    if culprit.confirmed:
        sentence = f"Confirmed: the reproducer fails in the same way in a fresh process. {culprit.note}".strip()
    else:
        sentence = f"Not confirmed. {culprit.note}"
    if culprit._finished and not culprit.nodes:
        sentence += " No op is needed: the backend fails on these inputs alone, or on any program."
    return " ".join([sentence, *caveats(culprit)])


def caveats(culprit: Culprit) -> list[str]:
    """What in the reproducer is not the user's own, and what besides the compiler had a hand in the failure."""
    scope, cut = culprit._candidate.scope, culprit._candidate.cut
    applies = {
        "The inputs were generated.": culprit._root.program.inputs_generated,
        "The source leaves out the values of some constants; seeded stand-ins take their place.": (
            culprit._root.program.missing
        ),
        "Some inputs are made up, since irrun's engine has not computed them.": scope.is_made_up(cut),
        f"Large tensors hold {FILLING} throughout: the failure does not need their values.": (
            scope.program.format == "aten" and scope.source
        ),
        culprit.backend._recipe.note: True,
    }
    return [sentence for sentence, is_so in applies.items() if sentence and is_so]


def _platform(format: str) -> str:
    """Some of inductor's bugs show at one vector width only."""
    name = f"{platform.system()} {platform.machine()}"
    if format != "aten":
        return name
    import torch

    return f"{name}, CPU capability {torch.backends.cpu.get_cpu_capability()}"


def _values(culprit: Culprit) -> list[str]:
    reference, parts = culprit._reference, []
    for wrong in culprit.outcome._wrong[:3]:
        parts += [f"## Values of {inline(wrong.label)}"]
        parts += [fenced(f"expected ({reference.name})\n{_tensor(wrong.difference.expected)}")]
        parts += [fenced(f"actual\n{_tensor(wrong.difference.actual)}")]
    if parts:
        return parts
    known = [position for position in range(len(reference.expected)) if position not in reference.unknown][:3]
    if not known:
        return ["## Expected", "The program compiles and runs."]
    expected = "\n".join(f"{reference.label(position)}\n{_tensor(reference.expected[position])}" for position in known)
    return ["## Expected", f"The program compiles, runs, and gives what {reference.name} gives:", fenced(expected)]


def _tensor(array: object) -> str:
    array = np.asarray(array)
    return f"{array.dtype.name}{list(array.shape)} {np.array2string(array, threshold=64, max_line_width=110)}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}\n[...]\n{text[-_LONGEST // 2 :]}"
