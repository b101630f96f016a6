"""Write docs/coverage.md from the engine's registries and each dialect's own list of ops. `make docs` runs it."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import onnx
import torch
from jaxlib._hlo import HloOpcode

from irrun import IrrunError
from irrun._compilers import registry
from irrun._compilers.backend import for_format
from irrun._dialects.aten import control as aten_control
from irrun._dialects.aten.decompose import has_decomposition
from irrun._dialects.aten.executor import functional_op
from irrun._dialects.executor import executor_of
from irrun._dialects.hlo import executor as hlo
from irrun._dialects.onnx import executor as onnx_executor
from irrun._dialects.registry import KERNELS
from irrun._dialects.torch_mlir import structure
from irrun._graph.ops import dialect_of

PAGE = Path(__file__).with_name("coverage.md")
PACKAGES = ("torch", "onnx", "jaxlib")
KERNEL, DECOMPOSED, DELEGATED, MISSING = WAYS = ("Kernel", "Decomposed", "Delegated", "Missing")
Ways = dict[str, str]

_FORMATS = ("aten", "onnx", "stablehlo", "hlo", "torch-mlir", "mlir", "tflite")
_BACKENDS = (
    "inductor",
    "onnxruntime",
    "litert",
    "openvino",
    "executorch",
    "tvm",
    "xla",
    "iree",
    "stablehlo-opt",
    "command",
)
_REFERENCES = {"": "", "ai.onnx.ml": ".aionnxml", "ai.onnx.preview": ".aionnx_preview"}
_REFERENCES["ai.onnx.preview.training"] = ".aionnx_preview_training"
# The executor serves these without a kernel of their own name.
_IN_EXECUTOR = ("stablehlo.custom_call", "stablehlo.uniform_quantize", "stablehlo.uniform_dequantize")
# Where HLO's text does not follow the name of the enumerator.
_SPELLINGS = {
    "clz": "count-leading-zeros",
    "cos": "cosine",
    "sin": "sine",
    "exp": "exponential",
    "top-k": "topk",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "population-count": "popcnt",
    "optimization-barrier": "opt-barrier",
}

_HEAD = """\
# Format and op coverage

`make docs` generates this page from the engine's registries and the lists of ops in
{versions}.
It says how an op is run; [Conformance](conformance.md) says how often the answer is right.

## Formats

Every [format](formats.md) loads and draws. These are the built-in [backends](backends.md) that take it:

{formats}

## Ops

{totals}

[The engine](engine.md#three-ways-to-run-an-op) explains the first three. A kernel may decline some arguments, and a
formula may need an op that is delegated, so `trace.to_frame()["how"]` has the last word. A missing op loads and draws,
and a run stops there; you can [give it a kernel](extending.md). MHLO uses StableHLO's kernels, and torch-mlir those of
ATen and ONNX. Each ATen overload counts as an op; the whole list has the backward, sparse and quantized ones too.
"""


def computes(op: str) -> bool:
    """A kernel that only raises is there to give the reason why its op does not run."""
    if op not in KERNELS:
        return False
    with contextlib.suppress(OSError, TypeError, SyntaxError):  # A ufunc, a partial or a lambda.
        definition = ast.parse(textwrap.dedent(inspect.getsource(KERNELS[op].function))).body[0]
        return not (isinstance(definition, ast.FunctionDef) and [type(each) for each in definition.body] == [ast.Raise])
    return True


def aten_ops(*, core: bool) -> Ways:
    ways = {}
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            base, _, overload = name.removeprefix("aten::").partition(".")
            op = f"aten.{base}.{overload or 'default'}"
            if not core or torch.Tag.core in getattr(getattr(torch.ops.aten, base), overload or "default").tags:
                ways[op] = KERNEL if functional_op(op) else DECOMPOSED if has_decomposition(op) else DELEGATED
    return ways


def onnx_ops(*, standard: bool) -> Ways:
    ways = {}
    for schema in onnx.defs.get_all_schemas():
        if (schema.domain == "") == standard:
            op = f"{schema.domain or 'onnx'}.{schema.name}"
            references = vars(importlib.import_module(f"onnx.reference.ops{_REFERENCES[schema.domain]}._op_list"))
            if computes(op) or op in onnx_executor.control.OPS:
                ways[op] = KERNEL
            elif schema.has_function or schema.has_context_dependent_function:
                ways[op] = DECOMPOSED
            else:
                ways[op] = DELEGATED if schema.name in {name.partition("_")[0] for name in references} else MISSING
    return ways


def mlir_ops(dialect: str) -> Ways:
    classes = vars(importlib.import_module(f"jaxlib.mlir.dialects.{dialect}")).values()
    ops = {each.OPERATION_NAME for each in classes if hasattr(each, "OPERATION_NAME")} - {"stablehlo.return"}
    return {op: KERNEL if computes(op) or op in _IN_EXECUTOR else MISSING for op in ops}


def hlo_ops() -> Ways:
    def runs(opcode: str) -> bool:
        if opcode in hlo._HANDLERS:
            return True
        if opcode in hlo.TRANSLATIONS:
            return computes(f"stablehlo.{hlo.TRANSLATIONS[opcode][0]}")
        started = re.fullmatch(r"(.*)-(start|update|done)", opcode)
        return started is not None and runs(started[1])

    names = {re.sub(r"(?<!^)(?=[A-Z])", "-", name[1:]).lower() for name in HloOpcode.__members__} - {"parameter"}
    return {f"hlo.{each}": KERNEL if runs(each) else MISSING for each in (_SPELLINGS.get(name, name) for name in names)}


def dialects() -> dict[str, Ways]:
    return {
        "Core ATen": aten_ops(core=True),
        "All of ATen": aten_ops(core=False),
        "ONNX": onnx_ops(standard=True),
        "ONNX's other domains": onnx_ops(standard=False),
        "StableHLO": mlir_ops("stablehlo"),
        "CHLO": mlir_ops("chlo"),
        "HLO": hlo_ops(),
    }


def versions() -> dict[str, str]:
    return {package: version(package).partition("+")[0] for package in PACKAGES}


def page() -> str:
    listed = dialects()
    totals = [[title, len(ways), *([*ways.values()].count(way) for way in WAYS)] for title, ways in listed.items()]
    formats = [[f"`{each}`", *(_takes(backend, each) for backend in _BACKENDS)] for each in _FORMATS]
    parts = [
        _HEAD.format(
            versions=", ".join(f"{package} {release}" for package, release in versions().items()),
            formats=_table(["`program.format`", *(f"`{each}`" for each in _BACKENDS)], formats),
            totals=_table(["Dialect", "Ops", *WAYS], totals),
        )
    ]
    known = {op for ways in listed.values() for op in ways}
    core, everything = listed["Core ATen"], listed.pop("All of ATen")
    for title, ways in listed.items():
        parts.append(f"### {title}\n")
        for way in reversed(WAYS):
            if ops := [_short(op) for op, each in ways.items() if each == way]:
                parts.append(_folded(f"Kernel ({len(ops)})", ops) if way == KERNEL else _names(f"**{way}:**", ops))

    parts.append("### Other kernels\n\nBy the prefix of the op's name. Under `custom_call` are the targets that run.\n")
    beyond = {op.split(".")[1] for op, way in everything.items() if way == KERNEL and op in KERNELS and op not in core}
    parts.append(_folded("ATen beyond the core, without the names of overloads", beyond))
    others = defaultdict(set)
    for dialect in filter(None, map(dialect_of, ("linalg", "tosa", "flow", "tflite"))):
        executor_of(dialect)  # Importing it registers its kernels.
    for op in [*filter(computes, KERNELS), *aten_control.OPS, *structure.OPS]:
        prefix = "com.microsoft" if op.startswith("com.microsoft.") else op.partition(".")[0]
        if op not in known and prefix != "aten":
            others[prefix].add(op.removeprefix(f"{prefix}.").removesuffix(".default"))
    parts += [_folded(f"{prefix} ({len(ops)})", ops) for prefix, ops in sorted(others.items())]
    return "\n".join(parts)


def _takes(backend: str, format: str) -> str:
    def name(choice: str | None) -> str | None:
        with contextlib.suppress(IrrunError):
            return for_format(registry.backend(choice or registry.default_for(format)), format).name
        return None

    return "default" if name(None) == backend else "yes" if name(backend) else ""


def _short(op: str) -> str:
    return re.sub(r"^(aten|onnx|stablehlo|chlo|hlo)\.|\.default$", "", op)


def _table(head: list[str], rows: list[list]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])


def _names(lead: str, names: Iterable[str]) -> str:
    text = f"{lead} `{' '.join(sorted(names))}`".strip()
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False) + "\n"


def _folded(summary: str, names: Iterable[str]) -> str:
    return f"<details><summary>{summary}</summary>\n\n{_names('', names)}\n</details>\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
