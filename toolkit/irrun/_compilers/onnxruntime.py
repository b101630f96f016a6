"""ONNX Runtime, which PyTorch reaches through `torch.onnx.export`."""

from __future__ import annotations

import bisect
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .._engine.load import read
from .._formats.aten.onnx_mode import in_onnx_export
from .._formats.source import listed
from .._graph.program import Program, arguments_of
from .._graph.types import TensorType, dtype_named
from .._judge.outcome import Outcome, clears
from .._support.errors import IrrunError
from .backend import for_format
from .compiler import Compiler, Step, Switch
from .passes.found import FoundPass
from .passes.history import holding, names
from .passes.live import Live
from .steps import (
    EXPORT_IMPORTS,
    EXPORT_WARM_UP,
    OWN_INPUTS,
    dtype_of,
    dynamic_shapes,
    keywords,
    list_literal,
    strings,
    with_grad,
)
from .steps import dynamic_axes as axes_of

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL")

_RAW = """\
# The bindings convert no dtype that NumPy lacks, so tensors go as packed bits.
import ctypes
import ml_dtypes
def width(dtype):
    limits = ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo
    return 8 * dtype.itemsize if dtype.isbuiltin == 1 else limits(dtype).bits
def to_ort(x, onnx_type):
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(x.shape), onnx_type)
    elements = x.reshape(-1, 1).view(numpy.uint8)
    bits = numpy.unpackbits(elements, axis=1, count=width(x.dtype), bitorder="little")
    data = numpy.packbits(bits, bitorder="little").tobytes()
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value
def to_numpy(value, name):
    if not hasattr(ml_dtypes, name):
        return value.numpy()
    dtype, count = numpy.dtype(getattr(ml_dtypes, name)), int(numpy.prod(value.shape()))
    data = numpy.frombuffer(ctypes.string_at(value.data_ptr(), -(-count * width(dtype) // 8)), numpy.uint8)
    bits = numpy.unpackbits(data, count=count * width(dtype), bitorder="little").reshape(count, width(dtype))
    return numpy.packbits(bits, axis=1, bitorder="little").view(dtype).reshape(value.shape())
feeds = dict(zip({names}, map(to_ort, inputs, {onnx_types})))
outputs = list(map(to_numpy, session.run_with_ort_values(None, feeds), {dtypes}))"""

# The log names every transformer, but not the rewrite rules inside these two. A rule that is missing here is still
# found, under the name of its transformer.
_RULES = {
    "Level1_RuleBasedTransformer": """EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout
        ExpandElimination CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
        FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion
        Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion""",
    "Level2_RuleBasedTransformer": "ClipQuantRewrite ReluQuantRewrite",
}
_TRANSFORMER_OF = {rule: transformer for transformer, rules in _RULES.items() for rule in rules.split()}
_EVENT = re.compile(r"Applying graph transformer (\w+)|GraphTransformer (\w+) modified: (\d)")

_FEEDING = """\
given = [torch.as_tensor(x, dtype=torch.double if type(x) is float else None) for x in {leaves} if x is not None]
feeds = {{name: x.numpy(force=True) for name, x in zip({names}, given)}}
outputs = session.run(None, {{each.name: feeds[each.name] for each in session.get_inputs()}})"""

_KEPT_INPUTS = """*(
    x for x, spec in zip(
        torch.utils._pytree.tree_leaves((inputs, kwargs)),
        (s for s in onnx_program.exported_program.graph_signature.input_specs if s.kind.name == "USER_INPUT"),
    ) if not hasattr(spec.arg, "value")
)"""

# A model past protobuf's limit is more than one file, and so has none.
_LOWERED = """(
    onnx_program.model_proto.SerializeToString() if "file" not in globals()
    else file.read_bytes() if list(file.parent.iterdir()) == [file] else None
)"""

_FILE = """\
import copy, pathlib, tempfile
scratch = tempfile.TemporaryDirectory()
file = pathlib.Path(scratch.name, "model.onnx")"""

_CPU = "CPUExecutionProvider"
_PROVIDERS = """\
lacking = set({providers}) - set(onnxruntime.get_available_providers())
assert not lacking, f"this ONNX Runtime has no {{', '.join(lacking)}}\""""

# One that is installed but cannot start, as for lack of a library or a GPU, is dropped with a warning.
_IN_USE = """\
lacking = set({providers}) - set({session}.get_providers())
assert not lacking, f"ONNX Runtime could not start {{', '.join(lacking)}}, and would have run without it\""""
_USE_TF32 = ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")

_SAVE_OPTIMIZED = """\
options.log_severity_level = 0
options.optimized_model_filepath = {path!r}
options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")"""

_HARMLESS = '<ir_version: 7, opset_import: ["" : 13]> main (float[1] x) => (float[1] y) { y = Neg (x) }'


def aten_steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    providers: Sequence[Any] | None = None,
    dynamo: bool = True,
    opset_version: int | None = None,
    optimize: bool | None = None,
    do_constant_folding: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: dict[str, Any] | None = None,
    grad: bool = False,
) -> list[Step]:
    """The names and axes are those of the user's own call. A graph has its own."""
    session = _session(graph_optimization_level, disabled_optimizers, providers)
    export = {"opset_version": opset_version, "optimize": optimize, "do_constant_folding": do_constant_folding}
    if not dynamo:
        return [*with_grad(program, grad), *_by_torchscript(program, "inputs", "inputs", session, export)]
    if shapes := dynamic_shapes(program):  # Its own export keeps a size of 1 and an RNN's length dynamic.
        return [*with_grad(program, grad), *_by_dynamo(program, f"model, inputs{shapes}", "*inputs", session, export)]
    return [
        *with_grad(program, grad),
        Step("prepare", "exported = torch.export.export(model, inputs)"),
        *_by_dynamo(program, "exported", "*inputs", session, export),
    ]


def own_steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    providers: Sequence[Any] | None = None,
    dynamo: bool = True,
    grad: bool = False,
    **export: Any,
) -> list[Step]:
    """Both exporters take a dict at the end of the arguments for the keywords."""
    session = _session(graph_optimization_level, disabled_optimizers, providers)
    if not dynamo:
        return _by_torchscript(program, "(*inputs, kwargs)", OWN_INPUTS, session, export)
    given = "*inputs, **kwargs"
    if not all(isinstance(value.type, TensorType) for value in program.entry.inputs):  # The file lacks fixed numbers.
        given = _KEPT_INPUTS
    return _by_dynamo(program, "model, (*inputs, kwargs), dynamic_shapes=dynamic_shapes", given, session, export)


def _by_dynamo(
    program: Program, arguments: str, given: str, session: _Session, export: Mapping[str, Any]
) -> list[Step]:
    start = f"lambda onnx: onnxruntime.InferenceSession(onnx, options{session.arguments})"
    run = [f"outputs = list(onnx_program({given}))"]
    for index, value in enumerate(program.entry.outputs):
        if getattr(value.type, "dtype", "").startswith("complex"):  # The exporter makes it a pair of reals.
            run.append(f"outputs[{index}] = torch.view_as_complex(outputs[{index}])")
    return [
        Step("convert", f"onnx_program = torch.onnx.export({arguments}, dynamo=True, verbose=False{keywords(export)})"),
        *session.loading(
            f"onnx_program.initialize_inference_session(\n    {start}\n)", "onnx_program._inference_session"
        ),
        Step("run", "\n".join(run)),
    ]


def _by_torchscript(
    program: Program, arguments: str, leaves: str, session: _Session, export: Mapping[str, Any]
) -> list[Step]:
    """The older exporter runs the model as it traces, and drops the inputs that it did not see used."""
    given = strings("input_names", export.get("input_names") or (), "x")
    names = [*given, *(f"input_{index}" for index in range(len(given), len(program.entry.inputs)))]
    axes = {name: each for name, each in zip(names, axes_of(program), strict=False) if each}
    export = {
        **export,
        "optimize": None,
        "input_names": names,
        "dynamic_axes": export.get("dynamic_axes") or axes or None,
    }
    run = _FEEDING.format(names=names, leaves=leaves)
    convert = f"torch.onnx.export(model, copy.deepcopy({arguments}), str(file), dynamo=False{keywords(export)})"
    return [
        Step("prepare", _FILE),
        Step("convert", convert),
        *session.loading(f"session = onnxruntime.InferenceSession(str(file), options{session.arguments})"),
        Step("run", run),
    ]


def _named_axes(ranks: Sequence[int], input_names: Any = None, dynamic_axes: Any = None, **_: Any) -> list[list[int]]:
    """The axes that `dynamic_axes` gives each input, as a list or as a dict of their names."""
    if not isinstance(dynamic_axes, dict | None):
        raise IrrunError(f"dynamic_axes is a dict such as {{'x': [0]}}, not {dynamic_axes!r}.")
    names = strings("input_names", input_names or (), "x")
    found = [
        sorted(axis % max(rank, 1) for axis in (dynamic_axes or {}).get(name, ()))
        for name, rank in zip(names, ranks, strict=False)
    ]
    return found + [[]] * (len(ranks) - len(found)) if any(found) else []


def onnx_steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    providers: Sequence[Any] | None = None,
) -> list[Step]:
    session, run = _session(graph_optimization_level, disabled_optimizers, providers), _call(program)
    loading = session.loading(f"session = onnxruntime.InferenceSession(model, options{session.arguments})")
    return [*loading, *([Step("run", run)] if run else [])]


class _Session(NamedTuple):
    options: str  # The lines that make them.
    arguments: str  # Those that follow them.
    providers: list[str]  # Those asked for, other than the CPU's.

    def loading(self, line: str, session: str = "session") -> list[Step]:
        """The steps around the `line` that makes it, with which no provider gives way to the CPU's unseen."""
        steps = [Step("load", self.options), Step("load", line)]
        if not self.providers:
            return steps
        is_there, is_used = (each.format(providers=self.providers, session=session) for each in (_PROVIDERS, _IN_USE))
        return [Step("prepare", is_there), *steps, Step("prepare", is_used)]


def _session(level: str | None, disabled: Any, providers: Any) -> _Session:
    lines = ["options = onnxruntime.SessionOptions()"]
    if level is not None:
        if level not in _LEVELS:
            raise IrrunError(f"graph_optimization_level is one of {', '.join(_LEVELS)}, not {level!r}.")
        lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}")
    names = None if disabled is None else strings("disabled_optimizers", disabled, "ConstantFolding")
    others = [name for name in _named(providers) if name != _CPU]
    given = [tuple(each) if isinstance(each, list) else each for each in providers or [_CPU]]
    arguments = {"providers": given, "disabled_optimizers": names, "enable_fallback": False if others else None}
    return _Session("\n".join(lines), keywords(arguments), others)


def _named(providers: Any) -> dict[str, dict[str, Any]]:
    """The options of each provider, by its name."""
    given = providers if isinstance(providers, list | tuple) else () if providers is None else [None]
    pairs: list[Any] = [(each, {}) if isinstance(each, str) else each for each in given]
    if not all(isinstance(each, list | tuple) and list(map(type, each)) == [str, dict] for each in pairs):
        raise IrrunError(f"providers is a list of names such as {_CPU!r}, or of (name, options); not {providers!r}.")
    return dict(pairs)


def _device(providers: Any = None, **_: Any) -> str:
    """The first provider is given every node that it takes."""
    first = next(iter(_named(providers)), _CPU)
    return "cpu" if first == _CPU else first


def _precision(providers: Any = None, **_: Any) -> str:
    """NVIDIA's providers compute products in TF32 unless they are told otherwise."""
    given = [options for name, options in _named(providers).items() if name in _USE_TF32]

    def is_on(name: str, default: bool) -> bool:
        return any(str(each.get(name, default)).lower() in ("1", "true") for each in given)

    flags = {
        "bfloat16": ("trt_bf16_enable", False),
        "float16": ("trt_fp16_enable", False),
        "tfloat32": ("use_tf32", True),
    }
    return next((f"precision = {name!r}" for name, flag in flags.items() if is_on(*flag)), "")


def _call(program: Program) -> str | None:
    """None where the bindings cannot do it: those dtypes together with strings or sequences."""
    from onnx.helper import np_dtype_to_tensor_dtype

    names = list_literal([value.name for value in program.entry.inputs])
    inputs, outputs = (list(map(dtype_of, values)) for values in (program.entry.inputs, program.entry.outputs))
    if all(name == "object" or dtype_named(name).isbuiltin == 1 for name in (*inputs, *outputs)):
        return f"feeds = dict(zip({names}, inputs))\noutputs = session.run(None, feeds)"
    if "object" in (*inputs, *outputs):
        return None
    onnx_types = [np_dtype_to_tensor_dtype(dtype_named(name)) for name in inputs]
    return _RAW.format(names=names, onnx_types=onnx_types, dtypes=outputs)


def search(live: Live) -> FoundPass:
    """Find the optimizer by disabling them. A PyTorch source is exported just once, if its ONNX model fails alike."""
    if live.program.format != "aten":
        return _among_optimizers(live)
    if exported := _as_onnx(live):
        with exported.session:
            if exported.outcome.stage == live.outcome.stage:
                return replace(_among_optimizers(exported), outcome=live.outcome)
    found = _among_optimizers(live)
    if not found and live.session.backend.options.get("optimize") is not False and live.is_cured(optimize=False):
        return replace(
            found, reason=f"{found.reason} The exporter's own optimizer takes part: optimize=False cures it."
        )
    return found


def _among_optimizers(live: Live) -> FoundPass:
    known = _optimizers(live)

    def without(disabled: Collection[str]) -> list[str]:
        return [*live.option("disabled_optimizers"), *disabled]

    def all_but(enabled: Collection[str]) -> list[str]:
        needed = {*enabled, *map(_TRANSFORMER_OF.get, enabled)}
        return without([name for name in known if name not in needed])

    @cache
    def only(enabled: frozenset[str]) -> Outcome:
        return live.check(disabled_optimizers=all_but(enabled))

    if live.is_same(only(frozenset())):
        if live.is_cured(graph_optimization_level="ORT_DISABLE_ALL"):
            return live.unnamed("ORT_DISABLE_ALL cures it, but disabling every optimizer by name does not.")
        return live.unnamed("It fails with every optimizer disabled too, so the fault is in the model or a kernel.")

    # Optimizers run in rounds and prepare the ground for each other, so first find a few that fail by themselves.
    needed: frozenset[str] = frozenset()
    left = known
    while left and not live.is_same(only(needed)):
        fails = lambda index: live.is_same(only(needed.union(left[: index + 1])))  # noqa: B023, E731
        last = bisect.bisect_left(range(len(left) - 1), True, key=fails)
        needed, left = needed | {left[last]}, left[:last]
    suspects = [name for name in known if name in needed]
    if not live.is_same(only(needed)):
        return live.unnamed("The failure does not come back reliably as optimizers are enabled.")

    after, log = _optimized(live, all_but(needed))
    name = suspects[0] if len(suspects) == 1 else _last_to_act(suspects, log)
    cures = name is not None and live.is_cured(disabled_optimizers=without([name]))
    if name is None or not (cures or clears(only(needed - {name}), live.outcome)):
        return live.unnamed(f"It takes {listed(suspects)} to fail so, but no one of them was shown to.", suspects)
    others = listed([each for each in suspects if each != name])
    reason = f"It fails with only this optimizer enabled{f', and {others} before it' if others else ''}. " + (
        f"disabled_optimizers=[{name!r}] cures it." if cures else "Without it that is right; but others fail too."
    )
    return FoundPass(name, reason, live.outcome, _optimized(live, all_but(needed - {name}))[0], after)


def _optimizers(live: Live) -> list[str]:
    """In their order, from the log of a model that none of them fails on. Unknown names would be ignored silently."""
    program = read(_HARMLESS)
    with _on_onnx(live, program).session as session:
        _, log = _optimized(Live(session, program, live.scratch), [])
    transformers = names(event[1] or event[2] for event in _EVENT.finditer(log))
    return [name for each in transformers for name in (each, *_RULES.get(each, "").split())]


def _optimized(live: Live, disabled: list[str]) -> tuple[Program | None, str]:
    """The model as the optimizers leave it, if they finish; and their log."""
    steps = live.steps_until("run", disabled_optimizers=disabled)
    last = max(index for index, step in enumerate(steps) if step.stage == "load")
    with tempfile.TemporaryDirectory(dir=live.scratch) as folder:
        verbose = Step("load", _SAVE_OPTIMIZED.format(path=(path := f"{folder}/optimized.onnx")))
        _, outcome = live.session.evaluate(live.program, [*steps[:last], verbose, *steps[last:]], "None")
        try:
            program = read(Path(path))
            list(program.constants.values())  # They are read when first needed, and the folder is about to go.
            return holding(program, live.program), outcome.log
        except IrrunError:
            return None, outcome.log


def _last_to_act(suspects: Sequence[str], log: str) -> str | None:
    """The one that was running when the log ended, or else the last that changed the graph."""
    events = list(_EVENT.finditer(log))
    acted = [event[2] for event in events if event[3] == "1"] + [event[1] for event in events[-1:] if event[1]]
    for transformer in reversed(acted):
        if found := [name for name in suspects if transformer in (name, _TRANSFORMER_OF.get(name))]:
            return found[0] if len(found) == 1 else None
    return None


def _as_onnx(live: Live) -> Live | None:
    model = live.session.lowered(live.program)
    try:
        program = read(model, arguments_of(live.program))
    except IrrunError:
        return None
    return _on_onnx(live, program)


def _on_onnx(live: Live, program: Program) -> Live:
    backend = live.session.backend
    of_session = ("graph_optimization_level", "disabled_optimizers", "providers")
    options = {name: value for name, value in backend.options.items() if name in of_session}
    live.session.release()
    session = live.session.variant(for_format(replace(backend, options=options, _formats=("onnx",)), "onnx"), program)
    return Live(session, program, live.scratch)


_UNOPTIMIZED = Switch("graph optimizations off", graph_optimization_level="ORT_DISABLE_ALL")


def _export_switches(program: Program, options: Mapping[str, Any]) -> list[Switch]:
    if options.get("dynamo", True):
        return [_UNOPTIMIZED, Switch("the ONNX exporter's optimizations off", optimize=False)]
    return [_UNOPTIMIZED, Switch("the newer ONNX exporter", dynamo=True)]


ONNXRUNTIME = Compiler(
    "onnxruntime",
    onnx_steps,
    formats=("aten", "onnx"),
    packages=("onnxruntime", "ml_dtypes"),
    imports="import numpy\nimport onnxruntime",
    self_contained=True,
    reruns=True,
    prefers_data_files=True,
    device=_device,
    precision=_precision,
    switches=[_UNOPTIMIZED],
    passes=search,
    not_bugs={
        r"Unsupported model IR version|Unknown model file format version|only \*guarantees\* support for models": (
            "The model is newer than this ONNX Runtime. Use a later release, or an older IR version and opset."
        ),
        r"Failed to construct locale": "This machine lacks a locale that the model needs.",
    },
    by_format={
        "aten": {
            "steps": aten_steps,
            "packages": ("onnxruntime", "onnx", "onnxscript"),
            "imports": "import onnxruntime",
            "probe": "import onnxscript",
            "lazy_imports": (
                *EXPORT_IMPORTS,
                "torch.onnx._internal.exporter._compat",
                "torch.onnx._internal.exporter._torchlib.ops",
                "onnxscript.function_libs.torch_lib.ops",
            ),
            "warm_up": EXPORT_WARM_UP,
            "own_steps": own_steps,
            "follows_device": True,
            "tracing_mode": in_onnx_export,
            "evaluates": lambda dynamo=True, **_: not dynamo,
            "dynamic_axes": _named_axes,
            "lowered": _LOWERED,
            "not_bugs": {r"No module named 'onnxscript\._framework_apis": "This onnxscript is too old for this torch."},
            "switches": _export_switches,
            "makes_files": True,
            "numbers": "computed",
            "rounds_numbers": True,
        }
    },
)
