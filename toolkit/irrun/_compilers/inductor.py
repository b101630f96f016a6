"""PyTorch's own compiler, through `torch.compile`."""

from __future__ import annotations

import bisect
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from .._graph.program import Program
from .._judge.outcome import Outcome, clears
from .._support.errors import IrrunError
from .._support.scratch import require_room
from .backend import Backend
from .compiler import Compiler, Step, Switch
from .devices import check_device
from .passes.found import FoundPass
from .passes.live import Live
from .steps import EXPORT_IMPORTS, dynamic_axes, keywords, with_grad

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

# It hashes all of torch's source for its caches' keys, and asks the C++ compiler which vector instructions it has.
_WARM_UP = "torch._inductor.codecache.torch_key()\ntorch._inductor.cpu_vec_isa.valid_vec_isa_list()"

_EARLIER = {"eager": "Dynamo's tracing", "aot_eager": "AOTAutograd"}  # Backends that stop short of inductor.
_STAGES = {**_EARLIER, "inductor": "Inductor's scheduling or code generation"}


def steps(
    program: Program,
    *,
    config: dict[str, Any] | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool | None = None,
    backend: str | None = None,
    device: str | None = None,
    grad: bool = False,
) -> list[Step]:
    check_device(device)
    settings = {"config": config, "mode": mode, "dynamic": dynamic, "fullgraph": fullgraph, "backend": backend}
    return [
        *with_grad(program, grad),
        _compiling(program, "inputs", **settings),
        Step("run", "outputs = compiled(*inputs)"),
    ]


def own_steps(program: Program, *, device: str | None = None, grad: bool = False, **settings: Any) -> list[Step]:
    check_device(device)
    compiling = _compiling(program, "torch.utils._pytree.tree_leaves((inputs, kwargs))", **settings)
    return [compiling, Step("run", "outputs = compiled(*inputs, **kwargs)")]


def _compiling(program: Program, leaves: str, config: Any = None, mode: Any = None, **others: Any) -> Step:
    """`torch.compile` only checks its options. The first call both compiles and runs; errors tell the two apart."""
    lines = [
        f"torch._dynamo.maybe_mark_dynamic({leaves}[{index}], {axes})"
        for index, axes in enumerate(dynamic_axes(program))
        if axes
    ]
    if others.get("backend") in _EARLIER:
        config = mode = None
    elif config and mode:  # It takes only one of the two.
        config, mode = Code(f"{{**torch._inductor.list_mode_options({mode!r}), **{config!r}}}"), None
    options = keywords({"options": config or None, "mode": mode, **others})
    return Step("prepare", "\n".join([*lines, f"compiled = torch.compile(model{options})"]))


class Code(str):
    """Source that stands for itself among literals."""

    __repr__ = str.__str__


def as_compiled(chosen: Backend | None, given: Mapping[str, Any] | None, config: Mapping[str, Any]) -> Backend:
    """The backend with what `torch.compile` was `given`, and with the process's changes to inductor's `config`.

    Options of its own come first. Another compiler stays as it is, and is given the model from inside the wrapper.
    """
    if chosen is not None and chosen._compiler is not INDUCTOR:
        return chosen
    chosen, given = chosen or Backend(INDUCTOR.name, INDUCTOR, _formats=("aten",)), given or {}
    options = {name: given[name] for name in ("mode", "dynamic") if given.get(name) is not None}
    options |= {"fullgraph": True} if given.get("fullgraph") else {}
    if callable(function := given.get("backend")):
        return _with_function(function, {**options, "config": given.get("options"), **chosen.options}, chosen)
    if function not in (None, INDUCTOR.name):
        chosen, options["backend"], config = replace(chosen, name=f"torch.compile with {function}"), function, {}
    options |= chosen.options
    if config := {**config, **(given.get("options") or {}), **(options.get("config") or {})}:
        options["config"] = config
    return replace(chosen, options=options)


def _with_function(function: Any, options: Mapping[str, Any], like: Backend) -> Backend:
    """`torch.compile` with a backend of the user's, which the worker has under that name."""
    fixed = {**options, "backend": Code("backend")}
    compiler = replace(
        INDUCTOR,
        steps=lambda program, **more: steps(program, **fixed, **more),
        own_steps=lambda program, **more: own_steps(program, **fixed, **more),
        self_contained=False,
        exclusive=True,
        switches=(),
        passes=None,
        layers=(),
        same_draws=None,
        keeps_strides=None,
    )
    if "device" in options:
        raise IrrunError("device= does not move a model that is compiled with a function. Move the model itself.")
    name = getattr(function, "__name__", type(function).__name__)
    return replace(like, name=name, _compiler=compiler, _function=function, options={})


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
    lazy_imports=(*EXPORT_IMPORTS, "torch._inductor.compile_fx", "torch._dynamo.repro.after_dynamo"),
    warm_up=_WARM_UP,
    self_contained=True,
    reruns=True,
    own_steps=own_steps,
    follows_device=True,
    trains=True,
    recompiles=True,
    dynamic_axes=lambda ranks, dynamic=None, **_: [range(rank) for rank in ranks] if dynamic else (),
    layers=[Switch(name, backend=backend) for backend, name in _EARLIER.items()],
    same_draws=Switch("fallback_random=True", config={"fallback_random": True}),
    switches=[
        Switch("pattern-matching optimizations off", config={"pattern_matcher": False}),
        Switch("fusion optimizations off", config={"max_fusion_size": 1, "realize_opcount_threshold": 0}),
        Switch("vectorizing optimizations off", config={"cpp.simdlen": 1}),
    ],
    passes=search,
    sees_inputs=True,
    shares_inputs=True,
    keeps_strides=lambda config=None, backend=None, **_: not backend and (config or {}).get("keep_output_stride", True),
    numbers="all",
    error_stages={"TorchDynamoException": "compile"},
    not_bugs={
        r"InvalidCxxCompiler|Compiler: \S+ is not found": "Inductor needs a C++ compiler. Install g++, or set CXX.",
        r"Python\.h: No such file": "Inductor needs Python's C headers. Install python3-dev.",
        r"TritonMissing|GPUTooOldForTriton": "Inductor needs Triton on a GPU, and a card that Triton supports.",
    },
)
