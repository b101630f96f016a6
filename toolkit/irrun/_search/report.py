"""A culprit in words: as Markdown for a bug tracker, and as HTML for a notebook."""

from __future__ import annotations

import html
import os
import platform
import re
import shlex
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._compilers.command import portable
from .._graph.model import Node
from .._graph.program import arguments_of, format_of
from .._judge.outcome import first_line, wrong_in
from .._support.markdown import fenced, inline
from .._support.redact import redacted, rounded
from .._support.version import __version__
from .reduction import Reduction
from .reproducer import Reproducer
from .script import how_it_is_called, program_file, text_of
from .values import integers_in

if TYPE_CHECKING:
    from .in_source import SourceCulprit

LOWERED_FILE, LIT_FILE = "lowered.mlir", "lit.mlir"
_LONGEST = 6000


def markdown(culprit: Reduction | SourceCulprit, reproducer: Any = None, *, explained: bool = True) -> str:
    """`report.md`, for the usual reproducer unless one is given. If `explained`, with any explanation made so far."""
    reproducer = reproducer or culprit.reproducer
    outcome, script, is_graph = reproducer.outcome, reproducer.script, isinstance(culprit, Reduction)
    is_module = format_of(culprit.program).is_module
    ops = ", ".join(map(inline, culprit.ops[:8])) or ("a program with no ops" if is_graph else "Python code")
    if len(culprit.ops) > 8:
        ops += ", ..."
    parts = [f"# {inline(culprit.backend.name)} fails at stage `{outcome.stage}` on {ops}"]
    if reproducer.disclosure:
        parts += [f"**Before you post this:** {reproducer.disclosure}"]
    integers = integers_in(arguments_of(culprit.program))
    parts += [_without_exact_values(reproducer.safe(status(culprit, reproducer)), integers)]
    parts += ["## Message", fenced(_shortened(outcome.message))]
    parts += _on_graph(culprit, reproducer, explained) if isinstance(culprit, Reduction) else ["## To reproduce"]
    needs = f" It reads {', '.join(map(inline, script.files))} from beside it." if script.files else ""
    parts += [f"Run `python repro.py`; it exits non-zero while the bug is there.{needs}"]
    parts += [fenced(script.text(), "python")]
    if culprit.nodes and is_module:  # A file has this only from its metadata.
        parts += ["## Where the ops came from", fenced("\n".join(map(_place, culprit.nodes[:30])))]
    versions = {**outcome.versions, "irrun": __version__, "platform": _platform(is_module)}
    parts += ["## Versions", "\n".join(f"- {name} {version}" for name, version in versions.items())]
    if outcome.log.strip():
        log = fenced(_shortened(outcome.log.strip()))
        parts += [f"<details><summary>The compiler's output</summary>\n\n{log}\n\n</details>"]
    return "\n\n".join(parts) + "\n"


def _on_graph(culprit: Reduction, reproducer: Reproducer, explained: bool) -> list[str]:
    """The sections that only a reduced graph has, up to its command line."""
    explanation, integers = culprit.explanation if explained else None, integers_in(arguments_of(culprit.program))
    outcome, program, parts = reproducer.outcome, reproducer.values.public, list[str]()
    format = format_of(program)
    if explanation is not None:
        lines = [_without_exact_values(line, integers) for line in explanation.splitlines()]
        parts += ["## What it depends on", "\n".join(f"- {line}" for line in lines)]
    if reproducer.has_failed and not reproducer.values.are_hidden:
        parts += _values(reproducer)
    if not format.is_module:
        parts += ["## The program", f"In {inline(program_file(program))}, with its inputs in `inputs.npz`:"]
        parts += [fenced(_shortened(text_of(program)), format.language)]
    parts += ["## To reproduce"]
    if lines := command_lines(culprit, reproducer):
        needs_run = outcome.stage not in ("convert", "compile") and not culprit.session.compiler.command_runs
        rest = " What that gives may have to be run to show the bug, as the script does." if needs_run else ""
        parts += [f"The command line, in the saved folder.{rest}", fenced("\n".join(lines), "sh")]
    return parts


def compiles_lowered(culprit: Reduction, reproducer: Reproducer) -> bool:
    """Whether the backend's command takes what an importer made of the program, and not the program's own file."""
    return _has_command(culprit, reproducer) and culprit.is_lowered


def command_lines(culprit: Reduction, reproducer: Reproducer) -> list[str]:
    if not _has_command(culprit, reproducer):
        return []
    backend, program = portable(culprit.backend), culprit.program
    compiler, file, commands = culprit.session.compiler, program_file(program), []
    if compiler.importer:
        commands.append(compiler.importer(file, LOWERED_FILE))
    if compiler.command and (not compiler.lowered or compiles_lowered(culprit, reproducer)):
        commands.append(compiler.command(program, LOWERED_FILE if compiler.lowered else file, **backend.options))
    return [
        shlex.join(os.path.basename(each) if each == sys.executable else each for each in argv) for argv in commands
    ]


def lit_test(culprit: Reduction, reproducer: Reproducer) -> str:
    """For a tool that fails on MLIR with no inputs, a test for LLVM's lit that passes once the tool is mended."""
    compiler, program = culprit.session.compiler, reproducer.values.public
    if not (compiler.command and _has_command(culprit, reproducer)) or format_of(program).language != "mlir":
        return ""
    argv = compiler.command(program, "\0", **portable(culprit.backend).options)
    is_plain = not any("\n" in each or each.endswith(".npz") or each == sys.executable for each in argv)
    if not is_plain or reproducer.outcome.stage not in ("compile", "crash"):
        return ""
    words = (
        "%s".join(shlex.quote(part).replace("%", "%%") if part else "" for part in each.split("\0")) for each in argv
    )
    text = re.sub(r"(?<![\w-])(RUN|XFAIL|REQUIRES|UNSUPPORTED|(?:RE)?DEFINE|END)(?=[:.])", r"\1_", text_of(program))
    return f"// RUN: {' '.join(each or shlex.quote(each) for each in words)}\n\n{text}"


def _has_command(culprit: Reduction, reproducer: Reproducer) -> bool:
    """Whether a command line shows the failure. Not for a library, nor where the file lacks the values needed."""
    values = reproducer.values
    return culprit.session.compiler.command is not None and not (values.are_hidden and values.holds_constants)


def _without_exact_values(line: str, integers: set[int]) -> str:
    """A sentence about the culprit's own values, with those rounded or masked. It may quote a message."""
    return "`".join(rounded(redacted(part), integers) for part in line.split("`"))


def _place(node: Node) -> str:
    return replace(node, origin=replace(node.origin, code="")).describe()


def to_html(culprit: Reduction | SourceCulprit) -> str:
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
    more = f"<p>... and {len(culprit.nodes) - len(shown)} more ops</p>" if len(shown) < len(culprit.nodes) else ""
    nothing = " a program with no ops at all." if isinstance(culprit, Reduction) else " the model's Python."
    disclosure = culprit.made.plain_disclosure if culprit.made else ""
    return (
        f"{disclosure and f'<p><b>The reproducer:</b> {html.escape(disclosure)}</p>'}"
        f"<p><b>{html.escape(culprit.backend.name)}</b> fails at stage <b>{outcome.stage}</b> on"
        f"{':' if shown else nothing}</p><table>{rows}</table>{more}"
        f'<pre style="white-space: pre-wrap">{html.escape(first_line(outcome))}</pre>'
        f"<p>{html.escape(status(culprit, culprit.made))}</p>"
        f"{'' if culprit.explanation is None else culprit.explanation._repr_html_()}"
    )


def status(culprit: Reduction | SourceCulprit, reproducer: Any) -> str:
    is_confirmed, note = culprit.confirmed, culprit.note
    if reproducer is not None and culprit.made not in (None, reproducer):  # Its script is not the one of the search.
        is_confirmed = reproducer.confirmed
        note = f"{note.removesuffix(culprit.reproducer.note)} {reproducer.note}".strip()
    if is_confirmed:
        sentence = f"Confirmed: the reproducer fails in the same way in a fresh process. {note}".strip()
    else:
        sentence = f"Not confirmed. {note}"
    if not isinstance(culprit, Reduction):
        return sentence
    if culprit.is_finished and not culprit.nodes:
        sentence += " No op is needed: the backend fails on these inputs alone, or on any program."
    return " ".join([sentence, *caveats(culprit, reproducer)])


def caveats(culprit: Reduction, reproducer: Reproducer | None) -> list[str]:
    """What in the reproducer is not the user's own, and what besides the compiler had a hand in the failure."""
    applies = {
        " ".join(how_it_is_called(culprit.session.compilable(culprit.program))): True,
        "The inputs were generated.": culprit.original.inputs_generated,
        "The source leaves out the values of some constants; seeded stand-ins take their place.": (
            culprit.original.missing
        ),
        "Some inputs are made up, since irrun's engine has not computed them.": culprit.has_made_up_inputs,
        "The reproducer has seeded stand-ins of the same scale for the weights and inputs.": (
            reproducer and reproducer.values.stand_ins and not reproducer.values.kept
        ),
        culprit.session.compiler.note: True,
    }
    return [sentence for sentence, is_so in applies.items() if sentence and is_so]


def _platform(uses_torch: bool) -> str:
    """The system, and torch's vector instructions: some of inductor's bugs show at one width only."""
    name = f"{platform.system()} {platform.machine()}"
    if not uses_torch:
        return name
    import torch

    return f"{name}, CPU capability {torch.backends.cpu.get_cpu_capability()}"


def _values(reproducer: Reproducer) -> list[str]:
    reference, parts = reproducer.reference, []
    for wrong in wrong_in(reproducer.outcome)[:3]:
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
