"""StableHLO's passes, as jaxlib has them. irrun's engine runs their result; a reproducer has XLA run it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .._formats import parts
from .._formats.dumps.model import Snapshot
from .._formats.source import Document
from .._graph.program import Program
from .._judge.outcome import Outcome
from .._support.errors import IrrunError, Unprepared
from . import xla
from .compiler import Compiler, Step
from .passes.found import FoundPass
from .passes.history import first_wrong
from .passes.live import Live
from .steps import strings

_PIPELINE = """\
stablehlo.register_stablehlo_passes()
mhlo.register_mhlo_passes()
context = mlir.make_ir_context()
manager = passmanager.PassManager("builtin.module", context)
for name in {passes}:
    try:
        manager.add(name)
    except ValueError:  # A pass over functions has to be nested.
        manager.add(f"func.func({{name}})")"""
_RUN = "manager.run(module.operation)"
_TOKEN = re.compile(r"([\w.-]+)\s*\(|([\w.-]+)\s*(\{(?:[^{}]|\{[^{}]*\})*\})?|\)")


def steps(program: Program, *, passes: Sequence[str] = ()) -> list[Step]:
    try:
        on_xla = [
            Step("prepare", xla.start(program)),
            *xla.for_arrays(program),
            *xla.execute(program, "str(module)"),
        ]
    except Unprepared:  # The passes take programs for any device.
        on_xla = []
    return [*_parse(program, passes), Step("compile", _RUN), Step("run", "\n".join(code for _, code in on_xla))]


def _parse(program: Program, passes: Sequence[str]) -> list[Step]:
    """The steps that make the `manager` and the `module`."""
    return [
        Step("prepare", _PIPELINE.format(passes=pipeline(passes))),
        Step("compile", "module = ir.Module.parse(model, context)"),
        *xla.as_main(program),
    ]


def pipeline(passes: Sequence[str]) -> list[str]:
    """Each pass as a pipeline spells it, also where it was given as a flag: `--name=options`."""
    given = strings("passes", passes, "stablehlo-refine-shapes")
    if not given:
        raise IrrunError(
            "stablehlo-opt needs passes: irrun.backend('stablehlo-opt', passes=['stablehlo-refine-shapes'])"
        )
    return [re.sub(r"^([\w-]+)=(.*)", r"\1{\2}", each.strip().lstrip("-")) for each in given]


def command(program: Program, file: str, *, passes: Sequence[str] = ()) -> list[str]:
    names = pipeline(passes)
    if all(re.fullmatch(r"[\w-]+(\{[^{}]*\})?", name) for name in names):
        return ["stablehlo-opt", file, *("--" + re.sub(r"\{(.*)\}", r"=\1", name) for name in names)]
    return ["stablehlo-opt", file, f"--pass-pipeline=builtin.module({','.join(names)})"]


def search(live: Live) -> FoundPass:
    """Judge the program after each prefix of the passes."""
    passes = list(_single_passes(",".join(pipeline(live.option("passes")))))
    spelled = [text for _, text in passes]
    text, outcome = _after(live, spelled, "")
    if not outcome.ok:
        return FoundPass(None, "The program is refused before any pass runs.", outcome)
    snapshots = [Snapshot("", partial(_read, text))]
    failure = None
    despite_errors = f"try:\n    {_RUN}\nexcept ir.MLIRError:\n    pass"  # A pass works in place, so its work is there.
    for count, (name, _) in enumerate(passes, 1):
        earlier = text
        text, outcome = _after(live, spelled[:count])
        if not outcome.ok:
            left, _ = _after(live, spelled[:count], despite_errors) if outcome.stage == "compile" else (None, None)
            after = live.judge.shown(Snapshot(name, partial(_read, left))) if left else None
            reason = "The passes before this one succeed, and it does not."
            failure = FoundPass(name, reason, outcome, live.judge.shown(snapshots[-1]), after)
            break
        if text != earlier:
            snapshots.append(Snapshot(name, partial(_read, text)))
    found = first_wrong(snapshots, live.judge).found
    if failure and not (found and found.outcome.stage == "mismatch"):
        return failure
    return replace(found, outcome=replace(found.outcome, versions=outcome.versions))


def _after(live: Live, passes: list[str], run: str = _RUN) -> tuple[str, Outcome]:
    steps = _parse(live.session.compilable(live.program), passes)
    return live.session.evaluate(live.program, [*steps, Step("compile", run)], "str(module)")


def _single_passes(text: str) -> Iterator[tuple[str, str]]:
    """Each pass of a pipeline such as `a,func.func(b{x=1},c)`: its name, and a pipeline of it alone."""
    anchors: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[1]:
            anchors.append(token[1])
        elif token[2]:
            inner = [anchor for anchor in anchors if anchor != "builtin.module"]
            yield token[2], "".join(f"{anchor}(" for anchor in inner) + token[2] + (token[3] or "") + ")" * len(inner)
        else:
            anchors = anchors[:-1]


def _read(text: str) -> Document:
    return parts.of_text(text, "<stablehlo-opt>")[0].read()


STABLEHLO_OPT = Compiler(
    "stablehlo-opt",
    steps,
    formats=("stablehlo",),
    imports=f"{xla.IMPORTS}\nfrom jaxlib.mlir.dialects import mhlo, stablehlo",
    packages=("jax", "jaxlib"),
    self_contained=True,
    reruns=True,
    passes=search,
    not_bugs={
        r"does not refer to a registered pass|no such option": "jaxlib has no such pass, or no such option of it."
    },
    command=command,
    rewritten="str(module)",
)
