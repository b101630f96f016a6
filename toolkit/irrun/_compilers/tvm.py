"""Apache TVM: Relax's importers for PyTorch and ONNX, its default pipeline, and its virtual machine on the CPU."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._graph.program import Program
from .._support.errors import IrrunError
from .compiler import Compiler, Passes, Step, Switch
from .passes.found import FoundPass
from .passes.live import Live, search_declared
from .steps import (
    EXPORT_IMPORTS,
    EXPORT_WARM_UP,
    LISTING,
    OWN_EXPORT,
    OWN_INPUTS,
    dtypes_at_the_ends,
    export_steps,
    fixing_shapes,
    input_shapes,
    keywords,
    settings,
    strings,
)

_IMPORTS = "import numpy\nimport tvm\nfrom tvm import relax"

_TO_NUMPY = """\
def to_numpy(x):
    if isinstance(x, tvm.runtime.Tensor):
        return x.numpy()
    return list(map(to_numpy, x)) if isinstance(x, tvm.ir.Array) else numpy.array(x)"""

# A result may be a tensor, a shape or a number, and one of these alone comes in no tuple.
_RUN = """\
given = [{tensor} for x in {given}]
outputs = to_numpy(vm["main"](*given))
outputs = outputs if isinstance(outputs, list) else [outputs]"""
_OF_TORCH = "tvm.runtime.from_dlpack(torch.as_tensor(x).detach().clone(memory_format=torch.contiguous_format))"

_AS_TEXT = f"""\
{LISTING}
def listed(function):
    def described(var):
        sizes = getattr(getattr(var.ty, "shape", None), "values", None)
        return var, getattr(var.ty, "dtype", ""), sizes and [getattr(size, "value", None) for size in sizes]
    listing = Listing("relax")
    for var in function.params:
        listing.input(*described(var))
    for binding in (binding for block in function.body.blocks for binding in block.bindings):
        name = getattr(getattr(binding.value, "op", None), "name", type(binding.value).__name__.lower())
        operands = []
        for each in getattr(binding.value, "args", [binding.value]):
            if is_constant := "Const" in type(each).__name__:
                listing.op("constant", [], [described(each)])
            operands += [each] if is_constant else relax.analysis.free_vars(each)
        listing.op(name, operands, [described(binding.var)])
    return listing.text(relax.analysis.free_vars(function.body.body))"""

_INSTRUMENT = """\
@tvm.instrument.pass_instrument
class Announcing:
    def run_before_pass(self, module, info):
        print("irrun begins", info.name, flush=True)
    def run_after_pass(self, module, info):
        print("irrun ends", info.name, flush=True)"""
_LISTED = re.compile(r"^irrun (begins|ends) (?!(?:sequential|_pipeline)$)(\S+)$", re.MULTILINE)
_CONVERTING = re.compile(r"^Error converting operator (\w+), with inputs", re.MULTILINE)


def aten_steps(
    program: Program,
    *,
    target: str | Mapping[str, Any] = "llvm",
    disabled_passes: Sequence[str] = (),
    config: Mapping[str, Any] | None = None,
    run_ep_decomposition: bool | None = None,
    grad: bool = False,
) -> list[Step]:
    options = {"target": target, "disabled_passes": disabled_passes, "config": config}
    return [*export_steps(program, grad), *_from_export("inputs", run_ep_decomposition, **options)]


def own_steps(program: Program, *, grad: bool = False, **options: Any) -> list[Step]:
    return [OWN_EXPORT, *_from_export(OWN_INPUTS, **options)]


def _from_export(given: str, run_ep_decomposition: bool | None = None, **options: Any) -> list[Step]:
    convert = f"module = from_exported_program(exported{keywords({'run_ep_decomposition': run_ep_decomposition})})"
    return [Step("convert", convert), *_from_relax(_RUN.format(tensor=_OF_TORCH, given=given), **options)]


def onnx_steps(
    program: Program,
    *,
    target: str | Mapping[str, Any] = "llvm",
    disabled_passes: Sequence[str] = (),
    config: Mapping[str, Any] | None = None,
    static_shapes: bool = False,
) -> list[Step]:
    """A model that takes or gives anything but tensors of numbers is only compiled."""
    shapes = keywords({"shape_dict": input_shapes(program) if static_shapes else None})
    run = _RUN.format(tensor="tvm.runtime.tensor(x)", given="inputs")
    return [
        Step("prepare", "proto = onnx.load_from_string(model)\nonnx.load_external_data_for_model(proto, '.')"),
        Step("convert", f"module = from_onnx(proto{shapes})"),
        *_from_relax("" if "object" in dtypes_at_the_ends(program) else run, target, disabled_passes, config),
    ]


def _from_relax(run: str, target: Any = "llvm", disabled_passes: Any = (), config: Any = None) -> list[Step]:
    """What is built for another target than this CPU is not run."""
    if not isinstance(target, str | dict):
        raise IrrunError(f"target is a name such as 'llvm', or a dict such as {{'kind': 'llvm'}}; not {target!r}.")
    context = {
        "disabled_pass": strings("disabled_passes", disabled_passes, "tirx.VectorizeLoop") or None,
        "config": settings("config", config, {"tirx.disable_vectorize": True}) or None,
    }
    opened = f"context = tvm.transform.PassContext({keywords(context).removeprefix(', ')})"
    steps = [
        Step("prepare", f"target = tvm.target.Target({target!r})\n{opened}"),
        Step("compile", "with context:\n    built = tvm.compile(module, target=target)"),
    ]
    if not run or target not in ("llvm", {"kind": "llvm"}):
        return steps
    load = Step("load", "vm = relax.VirtualMachine(built, tvm.cpu())")
    return [*steps, load, Step("prepare", _TO_NUMPY), Step("run", run)]


def _reason(message: str, log: str) -> str:
    """The importer of ONNX prints the op that it failed on, and raises without naming it."""
    found, first = _CONVERTING.search(log), message.strip().partition("\n")[0]
    return f"{found[1]}: {first}" if found else ""


def search(live: Live) -> FoundPass:
    """An instrument lists the passes as they run. A failure of the compiled program is traced by disabling them."""
    *steps, build = live.steps_until("load")
    listing = Step("prepare", f"{_INSTRUMENT}\ncontext.override_instruments([Announcing()])")
    _, outcome = live.session.evaluate(live.program, [*steps, listing, build], "None")
    events, running = _LISTED.findall(outcome.log), list[str]()
    for event, name in events:
        running = [*running, name] if event == "begins" else running[:-1]
    if outcome.ok:
        return search_declared(live, Passes([name for _, name in events], disable="disabled_passes"))
    if not (live.is_same(outcome) and running):
        return live.unnamed("It fails outside TVM's passes, as when code is generated.")
    return FoundPass(running[-1], "It fails while this pass runs, and every earlier one had ended.", live.outcome)


_SWITCHES = [
    Switch("vectorization off", config={"tirx.disable_vectorize": True}),
    Switch("the reuse of buffers off", disabled_passes=["StaticPlanBlockMemory", "tirx.StorageRewrite"]),
]

TVM = Compiler(
    "tvm",
    onnx_steps,
    formats=("aten", "onnx"),
    packages=("apache-tvm", "onnx"),
    imports=f"import onnx\n{_IMPORTS}\nfrom tvm.relax.frontend.onnx import from_onnx",
    probe=_AS_TEXT,
    lowered='listed(module["main"])',
    self_contained=True,
    reruns=True,
    switches=lambda program, _: [*_SWITCHES, *fixing_shapes(program)],
    passes=search,
    reason=_reason,
    by_format={
        "aten": {
            "steps": aten_steps,
            "own_steps": own_steps,
            "packages": ("apache-tvm",),
            "imports": f"{_IMPORTS}\nfrom tvm.relax.frontend.torch import from_exported_program",
            "lazy_imports": EXPORT_IMPORTS,
            "warm_up": EXPORT_WARM_UP,
            "switches": [*_SWITCHES, Switch("torch's decompositions off", run_ep_decomposition=False)],
        }
    },
)
