"""What HLO's ops are. Most are StableHLO's, with dashes."""

from __future__ import annotations

from ..._graph.ops import OpInfo
from ..stablehlo import ops as stablehlo
from ..vocabulary import spelled

_OWN = spelled(
    "hlo.",
    """
    get_tuple_element=get-tuple-element cond=conditional inner_function=call,fusion,async
    identity=opt-barrier,domain,add-dependency relayout=bitcast where=tuple-select
    transfer=copy-start,copy-done collective=ragged-all-to-all collective_reduce=cross-replica-sum
    rng=rng-get-and-update-state quantize=stochastic-convert
    compare=equal-to,not-equal-to,less-than,less-than-or-equal-to,greater-than,greater-than-or-equal-to
    """,
)


def info(op: str) -> OpInfo | None:
    return _OWN.get(op) or stablehlo.OPS.get(f"stable{op}".replace("-", "_"))
