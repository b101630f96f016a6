"""The rows: which tool searches which model for which fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .planted import FAULTS

SIZES = (100, 961, 10_000)
LITERT = ["litert-torch==0.10.0"]
POLYGRAPHY = ["polygraphy==0.53.6", "onnx-graphsurgeon==0.6.1"]


@dataclass(frozen=True)
class Case:
    """`model` is "stack" for a planted fault. For a real one, `op` is at fault and `message` is in the error."""

    format: str
    model: str
    fault: str
    size: int = 0
    place: float = 0
    backend: str = ""
    op: str = ""
    message: str = ""

    @property
    def planted(self) -> bool:
        return self.model == "stack"

    @property
    def is_second(self) -> bool:
        """Whether it is timed as in a notebook, after a search of another model."""
        return self.model == "small"

    @property
    def tools(self) -> list[str]:
        """The first of a real case is no tool at all: the user's own failing run."""
        if self.is_second:
            return ["irrun"]
        peer = "litert" if self.backend == "litert" else "polygraphy" if self.format == "onnx" else "fx_minifier"
        return [*["own"] * (not self.planted), "irrun", peer]

    @property
    def words(self) -> list[str]:
        kind = ["planted", str(self.size)] if self.planted else ["real", self.model]
        return [*kind, self.format, self.fault]


_REAL = (
    Case("torch", "fold", "scatter", backend="litert", op="aten.col2im.default", message="SCATTER"),
    Case("torch", "resnet", "cumprod", backend="onnxruntime", op="aten.cumprod.default", message="prims.prod"),
    Case("torch", "bert", "cumprod", backend="onnxruntime", op="aten.cumprod.default", message="prims.prod"),
    Case("torch", "resnet", "pool", backend="onnxruntime", op="aten.avg_pool2d.default"),
    Case("torch", "encoder", "argmax", backend="inductor", op="aten.argmax.default"),
    Case("torch", "small", "cumprod", backend="onnxruntime", op="aten.cumprod.default"),
    Case("torch", "small", "pool", backend="onnxruntime", op="aten.avg_pool2d.default"),
    Case("torch", "small", "argmax", backend="inductor", op="aten.argmax.default"),
    Case("onnx", "resnet", "erf", backend="onnxruntime", op="onnx.Erf", message="implementation for Erf"),
)
DEFAULT = ("961 torch named,unnamed,crash,wrong", "961 onnx unnamed", "fold", "cumprod", "argmax", "small")

Row = tuple[Case, str]


def rows(place: float) -> list[Row]:
    planted = [
        Case(form, "stack", fault, size, place) for form in ("torch", "onnx") for size in SIZES for fault in FAULTS
    ]
    return [(case, tool) for case in (*planted, *_REAL) for tool in case.tools]


def has(row: Row, words: Sequence[str]) -> bool:
    """Whether the row has every word. A word with commas is a choice."""
    case, tool = row
    return all({*case.words, tool}.intersection(word.split(",")) for word in words)
