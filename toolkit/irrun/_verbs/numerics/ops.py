"""Families of ops, by the name that is left once the dialect's spelling is taken off."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Node
from ..._graph.roles import is_plumbing
from ..._graph.types import flattened, is_float, is_inexact, is_narrow

_CAST = re.compile(r"to|tocopy|typeas|cast|castlike|convert|convertelementtype|truncf|extf|fptosi|copy")
_MOVES = re.compile(
    r"(view|unsafeview|reshape|expand|permute|transpose|t|swapaxes|movedim|(un)?squeeze|(un)?flatten|alias|detach"
    r"|slice|select|narrow|unbind|unfold|diagonal|(unsafe|tensor|[hvd])?split(withsizes|tosequence)?|chunk|asstrided"
    r"|liftfresh)(as|copy|scatter)?"
    r"|clone|contiguous|identity|cat|concat(enate|fromsequence)?|[hvd]?stack|tile|repeat(interleave)?|flip|rev(erse)?"
    r"|roll|tri[lu]|trilu|where|masked(fill|select|scatter)|fill|(constant|dynamic|reflection|replication)?pad(nd|\dd)?"
    r"|(dynamic)?(broadcast(indim|to)?|reshape|gather)|(real)?dynamic(update)?slice|gather(elements|nd)|embedding"
    r"|(unsafe)?index(select|copy|fill)?|take(alongdim)?|compress|pixel(un)?shuffle|depthtospace|spacetodepth|im2col"
    r"|bitcast(convert)?|opt(imization)?barrier|sequence(at|insert|erase|construct)|optional(getelement)?"
)
_SCATTERS = re.compile(r"(unsafe)?indexput|scatter(nd|elements)?")
_COMBINES = re.compile(r"(all)?reduce(window)?|sort|scatter|selectandscatter|map|customcall")
_LOOPS = re.compile(r"while(loop)?|loop|scan|for|sequencemap")
_TAKES_MASKS = re.compile(r"softmax|attention|logsumexp|logaddexp|crossentropy|^exp(2|onential)?$|max|topk|sort")
_MIXES = re.compile(
    r"matmul|mm$|mv$|linear|conv(?!ert)|dot|einsum|norm|attention|sum|mean|prod|reduce(?!precision)|var|std|pool|loss"
    r"|linalg|cholesky|solve|inverse|det$|fft|dist|similarity|lstm|gru|rnn|entropy|scatter|customcall"
)


@cache
def stem(op: str) -> str:
    """`maskedfill` for `aten.masked_fill_.Scalar`, and `reducemax` for `onnx.ReduceMax`."""
    parts = op.removeprefix("torch.").removeprefix("chlo.broadcast_").split(".")
    name = parts[1] if parts[0] in ("aten", "prims", "prim") and len(parts) > 1 else parts[-1]
    return re.sub(r"[-_]", "", name.removeprefix("special_")).lower()


def is_cast(node: Node) -> bool:
    return bool(_CAST.fullmatch(stem(node.op)))


def moves_data(node: Node, operands: Sequence[Any]) -> bool:
    """Each element of its results is one that it was given."""
    name = stem(node.op)
    if is_cast(node):
        types = (getattr(value.type, "dtype", None) or "float" for value in node.outputs)
        return all(is_float(each.dtype) for each in arrays(operands)) and all("float" in each for each in types)
    if _SCATTERS.fullmatch(name):
        folds = (
            node.attrs.get("accumulate") or node.attrs.get("reduce") or node.attrs.get("reduction", "none") != "none"
        )
        return not folds and not any(region.nodes for region in node.regions)
    return (
        is_plumbing(node) or bool(_MOVES.fullmatch(name)) or (node.is_view and not node.regions and not node.unstable)
    )


def holds_steps(node: Node) -> bool:
    """Its regions are code to look into, where those of a `reduce` are part of the op."""
    return bool(node.regions) and not _COMBINES.fullmatch(stem(node.op))


def is_loop(node: Node) -> bool:
    return bool(_LOOPS.fullmatch(stem(node.op)))


def takes_masks(node: Node) -> bool:
    """To this op, `-inf` means "leave this element out"."""
    return any(_TAKES_MASKS.search(stem(each.op)) for each in (node, *(n for r in node.regions for n in r.nodes)))


def mixes_elements(node: Node) -> bool:
    """An element of its result has no one counterpart in each operand."""
    return bool(_MIXES.search(stem(node.op)))


def arrays(values: Iterable[Any]) -> list[np.ndarray]:
    """The tensors among `values`, those in tuples and sequences too."""
    return [each for each in flattened(values) if isinstance(each, np.ndarray)]


def floats(values: Iterable[Any]) -> list[np.ndarray]:
    return [each for each in arrays(values) if is_inexact(each.dtype)]


def mapped(function: Any, value: Any) -> Any:
    """`value` with `function` applied to each float tensor, in the order of `floats`."""
    if isinstance(value, tuple | list):
        return type(value)(mapped(function, each) for each in value)
    return function(value) if isinstance(value, np.ndarray) and is_inexact(value.dtype) else value


def literals(node: Node, operands: Sequence[Any]) -> list[float]:
    """The numbers that the op is given outside any tensor, such as a value to fill with."""
    found = []
    for each in flattened((*node.attrs.values(), *operands)):
        if isinstance(each, Constant) and each.type.shape in ((), (1,)) and "float" in each.type.dtype:
            found.append(float(each.array.item()))
        elif isinstance(each, int | float) and not isinstance(each, bool):
            found.append(float(each))
    return found


def numbers(array: np.ndarray) -> np.ndarray:
    """As reals that NumPy can compare and reduce."""
    if array.dtype.kind == "c":
        return np.where(np.isfinite(array.imag), array.real, array.imag)
    return array.astype(np.float32) if is_narrow(array.dtype) else array
