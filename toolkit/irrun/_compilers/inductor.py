"""PyTorch's own compiler, through `torch.compile`."""

from __future__ import annotations

import bisect
import json
from dataclasses import replace
from functools import cache
from typing import Any

from .._graph.program import Program
from .._judge.outcome import Outcome, clears
from .._support.scratch import require_room
from .compiler import Compiler, Step, Switch
from .passes.found import FoundPass
from .passes.live import Live
from .steps import dynamic_axes, keywords, with_grad

_LIST = """\
from torch._inductor.compiler_bisector import BACKENDS
result = {backend: [vars(each) for each in subsystems] for backend, subsystems in BACKENDS.items()}"""

_SWITCH = """\
import json, os
from torch._inductor import compiler_bisector as bisector
os.environ.update({variables})
bisector.get_env_val.cache_clear()
bisector.subsystem_call_counter.clear()
disable = vars(bisector).setdefault("_unrecorded", bisector.CompilerBisector.disable_subsystem)

def recorded(backend, subsystem, debug_info=None):
    with open({record!r}, "a") as file:
        print(json.dumps([subsystem, debug_info() if debug_info else ""]), file=file)
    return disable(backend, subsystem, debug_info)

bisector.CompilerBisector.disable_subsystem = staticmethod(recorded)"""

_STAGES = {
    "eager": "Dynamo's tracing",
    "aot_eager": "AOTAutograd",
    "inductor": "Inductor's scheduling or code generation",
}


def steps(
    program: Program,
    *,
    config: dict[str, Any] | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool | None = None,
    grad: bool = False,
) -> list[Step]:
    lines = [
        f"torch._dynamo.maybe_mark_dynamic(inputs[{index}], {axes})"
        for index, axes in enumerate(dynamic_axes(program))
        if axes
    ]
    options = keywords({"options": config or None, "mode": mode, "dynamic": dynamic, "fullgraph": fullgraph})
    # `torch.compile` only checks its options. The first call both compiles and runs; errors tell the two apart.
    return [
        *with_grad(program, grad),
        Step("prepare", "\n".join([*lines, f"compiled = torch.compile(model{options})"])),
        Step("run", "outputs = compiled(*inputs)"),
    ]


def search(live: Live) -> FoundPass:
    """Find the pass through the switches of torch's own `CompilerBisector`.

    Its loop would run inside one process and take any failure for the one sought. So irrun sets its variables one
    compile at a time, judges each as it does any other, and survives a crash. That also leaves no state of it on disk.
    """
    ladder, outcome = live.session.evaluate(live.program, [Step("compile", _LIST)])
    if not outcome.ok:
        return live.unnamed("This release of torch has no CompilerBisector.")
    right = ""
    for backend, subsystems in ladder.items():
        if backend.endswith("crossref"):  # It only checks fake tensors, and has failures of its own.
            continue
        outcome, applied = _compile(live, backend)
        if clears(outcome, live.outcome):
            right = f"It is right with backend={backend!r}. "
        elif outcome.stage == live.outcome.stage or backend == "inductor":
            found = next(filter(None, (_in_subsystem(live, backend, each, applied) for each in subsystems)), None)
            reason = f"{right}It fails with backend={backend!r}, and no switch of torch's bisector cures that"
            return found or live.unnamed(
                f"{reason}, which leaves {_STAGES.get(backend, 'its partitioner')}.", [backend]
            )
    return live.unnamed("The failure goes away under torch's bisector, which bypasses Inductor's caches.")


def _in_subsystem(live: Live, backend: str, subsystem: dict[str, Any], applied: list[list[str]]) -> FoundPass | None:
    if field := subsystem.get("config_field"):
        config = {**(live.session.backend.options.get("config") or {}), field: subsystem["config_value"]}
        if backend == "inductor" and not live.session.backend.options.get("mode") and live.is_cured(config=config):
            return FoundPass(field, f"config={config} cures it.", live.outcome)
        return None
    name = subsystem["name"]
    steps = [step for owner, step in applied if owner == name]

    @cache
    def up_to(last: int) -> Outcome:
        return _compile(live, backend, name, last)[0]

    if not steps or not clears(up_to(-1), live.outcome):
        return None
    last = bisect.bisect_left(range(len(steps) - 1), True, key=lambda index: not clears(up_to(index), live.outcome))
    reason = (
        f"Disabling this part of {backend} cures it. The program is right up to its step {steps[last]} "
        f"(number {last} of {len(steps)}, from 0) and wrong with it."
    )
    if name == "lowerings":
        reason += " An op that is not lowered is not fused either, so the fault may be in a fusion with it."
    return FoundPass(name, reason, live.outcome)


def _compile(live: Live, backend: str, subsystem: str = "", last: int = 0) -> tuple[Outcome, list[list[str]]]:
    """With `subsystem` disabled after its step number `last`. Also gives the steps of all subsystems, in order."""
    chosen, record = live.session.backend, live.scratch / "steps.jsonl"
    variables = {"TORCH_BISECT_BACKEND": backend, "TORCH_BISECT_SUBSYSTEM": subsystem, "TORCH_BISECT_MAX": str(last)}
    switch = _SWITCH.format(variables=variables, record=str(record))

    def switched(program: Program, **options: Any) -> list[Step]:
        return [Step("prepare", switch), *steps(program, **options)]

    # A worker that starts with this variable has the bisector on, and is never shared with an ordinary compile.
    compiler = replace(live.session.compiler, steps=switched, environ=lambda **_: {"TORCH_BISECT_BACKEND": "inductor"})
    options = {
        name: value for name, value in chosen.options.items() if backend == "inductor" or name not in ("config", "mode")
    }
    record.write_text("")
    with live.session.variant(replace(chosen, options=options, _compiler=compiler)) as session:
        session.runner.on_retry = lambda: record.write_text("")
        outcome = session.check(live.program)
    require_room()
    return outcome, [json.loads(line) for line in record.read_text().splitlines()]


INDUCTOR = Compiler(
    "inductor",
    steps,
    self_contained=True,
    reruns=True,
    trains=True,
    switches=[
        Switch("pattern-matching optimizations off", config={"pattern_matcher": False}),
        Switch("fusion optimizations off", config={"max_fusion_size": 1, "realize_opcount_threshold": 0}),
        Switch("vectorizing optimizations off", config={"cpp.simdlen": 1}),
    ],
    passes=search,
    sees_inputs=True,
    shares_inputs=True,
    keeps_strides=lambda config=None, **_: bool((config or {}).get("keep_output_stride", True)),
    numbers="all",
    error_stages={"TorchDynamoException": "compile"},
    not_bugs={
        r"InvalidCxxCompiler|Compiler: \S+ is not found": "Inductor needs a C++ compiler. Install g++, or set CXX.",
        r"Python\.h: No such file": "Inductor needs Python's C headers. Install python3-dev.",
    },
)
