"""How much an op may round. It goes by the kind of op, whatever its dialect, and by the dtype of its result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from .._graph import roles
from .._graph.model import Node
from .._graph.storage import Tensor
from .._graph.types import is_inexact, is_narrow
from .metrics import limits
from .tolerance import Tolerance

Family = Literal["moves", "steps", "divides", "casts", "arithmetic", "function", "product", "sum", "norm", "other"]

# The first match counts. Names are in lower case, without dialect, overload, `_` and `-`.
_FAMILIES: dict[Family, str] = {
    "casts": r"to|tocopy|typeas|cast|castlike|convert|convertelementtype|copy|truncf|extf",
    # Their results jump, so that a last bit of an operand can change them altogether.
    "steps": r"floor|ceil|round(nearest\w+)?|trunc|fix|sign|sgn|signbit|heaviside|frac|threshold\w*|(hard)?shrink"
    r"|eq|ne|lt|le|gt|ge|equal|(less|greater)\w*|compare|isclose|arg(max|min|sort)|hardmax|nonzero|bucketize"
    r"|searchsorted|reduceprecision",
    # They round a quotient, and then jump.
    "divides": r"floordivide|remainder|f?mod|histc|qlinear\w+|(fake|dynamic|uniform)?quantize\w*|uniformrequantize",
    "moves": r"clone|contiguous|alias|detach|identity|liftfresh\w*|dropout|(dynamic)?(reshape|slice|updateslice|pad)"
    r"|\w*broadcast\w*|(un)?(flatten|squeeze)|view\w*|transpose|permute|t|expand\w*|cat|concat\w*|\w?stack|split\w*"
    r"|chunk|unbind|narrow|select|(slice|select|diagonal|masked)scatter|index|index(select|fill|copy)|gather\w*|take\w*"
    r"|embedding|where|masked(fill|select)|(constant|reflection|replication)pad\w*|flip|reverse|roll|repeat\w*|tile"
    r"|relu6?|neg|negate|abs|a?(max|min)|(max|min)imum|reduce(max|min)|clamp\w*|clip|hardtanh|\w*maxpool\w*|tril|triu"
    r"|trilu|(new)?(full|zeros|ones)(like)?|zero|fill|eye\w*|constant\w*|scalartensor|sort|topk|kthvalue|median|mode"
    r"|bitcast\w*|pixel(un)?shuffle|depthtospace|spacetodepth|im2col|onehot|real|imag|complex|optimizationbarrier"
    r"|optbarrier|upsamplenearest\w*",
    "arithmetic": r"add|r?sub|subtract|mul|multiply|div|divide|truedivide|reciprocal|sqrt|square|addcmul|addcdiv|lerp"
    r"|leakyrelu|prelu|hard(sigmoid|swish)|dequantize\w*|uniformdequantize|arange|range|iota|linspace",
    "product": r"linear|matmul|b?mm|mv|addb?mm|baddbmm|addmv|v?dot|dotgeneral|gemm|einsum|tensordot|inner|outer"
    r"|conv|conv\dd|convolution|convtranspose\w*",
    "sum": r"(nan)?(sum|mean)|cumsum|reduce|reduce(sum|mean|l1|l2|sumsquare|window)|\w*(avg|average)pool\w*|trace"
    r"|scatter\w*|index(add|put)|selectandscatter|col2im|embeddingbag",
    "norm": r"\w*(layer|rms|group|batch|instance)norm\w*|var|std|varmean|stdmean|(linalgvector)?norm|(log|safe)?softmax"
    r"|logsumexp|\w*attention\w*",
    "function": r"(special)?(exp|exp2|expm1|exponential|exponentialminusone|log|log2|log10|log1p|logplusone|pow|power"
    r"|rsqrt|cbrt|a?(sin|cos|tan)h?|sine|cosine|atan2|erfc?|gelu|sigmoid|logistic|silu|swish|mish|[cs]?elu|softplus"
    r"|softsign|logsigmoid|glu)",
}
_PATTERNS = {family: re.compile(pattern) for family, pattern in _FAMILIES.items()}
# They level off, and are computed as a difference from their limit or by a clamped polynomial. So they are good to an
# absolute error, however small the result.
_SATURATES = re.compile(
    r"^(special)?(tanh|sin|sine|cos|cosine|expit|ndtr|logndtr|erfc?|[cs]?elu|glu|logaddexp2?)$|sigmoid|logistic|gelu|silu"
    r"|swish|mish|soft(plus|max)|attention|lstm|gru|rnn|entropy|loss|^fused(conv|gemm)"
)
# Their very definitions add or subtract one, as in `exp(x) - 1`. That error is plain rounding, at any scale.
_CANCELS = re.compile(r"[cs]?elu|\w*gelu|softplus|mish|logsigmoid|logsoftmax")
# Any of them is right if it is exact for operands that differ by rounding, however much that changes its result.
_SOLVES = re.compile(
    r"cholesky|solve|inverse|^(linalg)?(p?inv|s?(log)?det|lstsq|lu|qr|svd|eig|matrixpower|cond)"
    r"|getrf|potrf|trsm"
)
# What `accuracy_level` lets MatMulNBits round its first operand to: float16, bfloat16, or int8 in blocks.
_ACCURACY_LEVELS = {2: 2.0**-10, 3: 2.0**-7, 4: 2.0**-6}

# In units of rounding, for float32 and wider, and for narrower floats, which are computed wide and rounded once.
_UNITS: dict[Family, tuple[float, float]] = {"function": (128, 4), "norm": (32, 4), "other": (400, 4)}
_PLAIN = (32, 2)
_FLOAT32 = 2.0**-24
_FLOAT64 = 1e-12  # Nothing wider can tell its true error. This is far above that, and far below float32's.
_ROUNDED_NUMBERS = 2000  # So many times float64's plain budget is one rounding to float32.
_MOST_SUMMED = 4000


@dataclass(frozen=True)
class Budget:
    """Errors may average `relative` times the value's size, plus `floor`; a single one may be `peak` times that."""

    relative: float
    floor: float
    peak: float = 4.0


def family_of(node: Node) -> Family:
    if roles.is_plumbing(node) or roles.holds_code(node) or node.op in ("higher_order.cond", "higher_order.while_loop"):
        return "moves"  # The ops inside answer for themselves.
    family = _family_named(kind_of(node))
    if family == "arithmetic" and node.attrs.get("rounding_mode"):
        return "divides"
    if family == "sum" and node.regions:  # A combiner that only picks, as for a maximum, rounds nothing.
        inner = {family_of(each) for region in node.regions for each in region.nodes if _gives_floats(each)}
        return "moves" if inner <= {"moves", "steps", "casts"} else family
    return "moves" if family == "other" and node.is_view else family


def kind_of(node: Node) -> str:
    """`layernorm`, of `aten.layer_norm.default` or `torch.aten.layer_norm`."""
    return roles.letters(roles.kind(node))


def unit(dtype: np.dtype) -> float:
    """The largest relative error of one rounding."""
    return max(float(limits(dtype).eps) / 2, _FLOAT64)


def plain_budget(dtype: np.dtype) -> Budget:
    return Budget(_PLAIN[is_narrow(dtype)] * unit(dtype), underflow(dtype))


def budget_of(
    node: Node, operands: Sequence[Any], result: np.ndarray, dtype: np.dtype | None = None, scale: float = 1.0
) -> Budget:
    """For one float result of a node. `dtype` is the one that it was computed in, if that is narrower than its own."""
    family, dtype = family_of(node), dtype or result.dtype
    arrays = [each for each in operands if isinstance(each, Tensor)]
    if family == "casts" and is_narrow(dtype):
        return Budget(1.02 * unit(dtype), underflow(dtype), peak=1)
    approximates = family in ("function", "other") or saturates(node) or dtype.kind == "c"
    units = _UNITS.get("function" if approximates and family != "other" else family, _PLAIN)[is_narrow(dtype)]
    terms = _terms(node, family, arrays, result) if arrays and result.size else 0
    # Any order of summation is right, but the accumulator has at least 32 bits. Like terms round in one direction.
    summed = min(max(terms**0.5 / 2, terms / (4 if family == "sum" else 32)), _MOST_SUMMED)
    relative = units * unit(dtype) + summed * min(unit(dtype), _FLOAT32)
    if kind_of(node) == "matmulnbits":
        relative += _ACCURACY_LEVELS.get(node.attrs.get("accuracy_level", 0), 0)
    if re.search("bessel|airy", kind_of(node)):  # PyTorch's are no better in float64.
        relative = max(relative, _PLAIN[0] * _FLOAT32)
    floor = floor_of(node, arrays, dtype, scale) if family in ("function", "other") else 0
    return Budget(relative, max(floor, underflow(dtype)))


def coarseness(dtype: np.dtype, tolerance: Tolerance) -> float:
    """How many times its budget a result of that dtype may be off, on a route that rounds numbers to float32."""
    return _ROUNDED_NUMBERS if tolerance.rounds_numbers and unit(dtype) == _FLOAT64 else 1


def saturates(node: Node) -> bool:
    return bool(_SATURATES.search(kind_of(node))) and family_of(node) in ("function", "norm", "other")


def cancels(node: Node) -> bool:
    """Whether its absolute floor is the rounding of its definition, and no approximation of a backend's."""
    return bool(_CANCELS.fullmatch(kind_of(node)))


def solves(node: Node) -> bool:
    """Whether it factors, inverts or solves, so that its error grows with the condition of its operand."""
    return bool(_SOLVES.search(kind_of(node)) or _SOLVES.search(str(node.attrs.get("call_target_name", ""))))


def floor_of(node: Node, operands: Sequence[Any], dtype: np.dtype, scale: float = 1.0) -> float:
    """The absolute error that an op may make. Only one that saturates has any."""
    if not saturates(node):
        return 0.0
    if not (cancels(node) and "gelu" not in kind_of(node)):  # A GELU multiplies that error by its operand.
        scale = Tolerance(scale=scale).given(operands).scale
    return absolute_floor(dtype, scale)


def absolute_floor(dtype: np.dtype, scale: float = 1.0) -> float:
    return scale * (unit(dtype) / 16 if is_narrow(dtype) else 2.5e-7 if unit(dtype) > _FLOAT64 else 2.5e-13)


@cache
def _family_named(kind: str) -> Family:
    return next((family for family, pattern in _PATTERNS.items() if pattern.fullmatch(kind)), "other")


def _gives_floats(node: Node) -> bool:
    return any(re.match("b?float|complex", getattr(value.type, "dtype", None) or "") for value in node.outputs)


def underflow(dtype: np.dtype) -> float:
    """Hardware may flush subnormal numbers to zero, but not in the types whose range is short."""
    smallest = float(limits(dtype).tiny)
    return smallest if smallest < 1e-30 else float(limits(dtype).smallest_subnormal)


def _terms(node: Node, family: Family, arrays: Sequence[np.ndarray], result: np.ndarray) -> float:
    """About how many numbers are added up for each element of the result."""
    first, kind = arrays[0], kind_of(node)
    if family == "product":
        sizes = sorted(array.size for array in arrays if is_inexact(array.dtype))[-2:]
        return (float(np.prod(sizes, dtype=np.float64)) / result.size) ** 0.5 * (3 if "conv" in kind else 1)
    if family not in ("sum", "norm"):
        return 0
    if (largest := max(array.size for array in arrays)) >= 2 * result.size and "attention" not in kind:
        return largest / result.size
    if "batchnorm" in kind:
        is_training = node.attrs.get("training") or node.attrs.get("training_mode") or "training" in kind[-9:]
        return first.size / first.shape[1] if is_training and first.ndim > 1 and "notraining" not in kind else 0
    if re.search("groupnorm|instancenorm", kind):
        return first.size / first.shape[0] / int(node.attrs.get("num_groups") or first.shape[1])
    if re.search("layernorm|rmsnorm", kind):
        return max(first.shape[-1], *(array.size for array in arrays[1:2]), 1)
    return max((size for array in arrays[:2] for size in array.shape), default=0)
