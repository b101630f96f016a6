"""How ops of StableHLO, MHLO and CHLO are compared."""

from ..._graph.dataflow import Op
from ..._graph.types import TensorType
from ..meaning import Meaning, count_from_front, without_defaults

_KINDS = {"conditional": "case", "if": "case", "opt_barrier": "optimization_barrier", "topk": "top_k"}
_RENAMED = {
    "custom_call_target": "call_target_name",
    "custom_call_has_side_effect": "has_side_effect",
    "operand_precision": "precision_config",
    "scatter_dimensions_to_operand_dimensions": "scatter_dims_to_operand_dims",
}
_NEUTRAL = {
    **dict.fromkeys(("window_strides", "lhs_dilation", "rhs_dilation", "base_dilations", "window_dilations"), 1),
    **dict.fromkeys(("feature_group_count", "batch_group_count", "strides"), 1),
    **dict.fromkeys(("padding", "window_reversal", "index_vector_dim"), 0),
    "precision_config": "DEFAULT",
}


def restate(op: Op, translate: bool) -> None:
    if translate:
        op.attrs = {_RENAMED.get(name, name): value for name, value in op.attrs.items()}
    name, attrs = op.kind.partition(".")[2].replace("-", "_"), op.attrs
    if name == "dot" and len(op.inputs) == 2 and isinstance(lhs := op.inputs[0].type, TensorType):
        name = "dot_general"
        attrs |= {"lhs_contracting_dimensions": (len(lhs.shape) - 1,), "rhs_contracting_dimensions": (0,)}
    if name == "sort" and "dimensions" not in attrs:
        attrs.setdefault("dimension", -1)
        count_from_front(op, "dimension")
    if name != "custom_call" or translate:  # Elsewhere it holds a scheduler's notes, and each format has its own form.
        attrs.pop("backend_config", None)
    if attrs.get("compare_type") != "TOTALORDER":  # The others follow from the operands' type.
        attrs.pop("compare_type", None)
    if isinstance(attrs.get("precision_config"), tuple):
        attrs["precision_config"] = tuple(str(each).upper() for each in attrs["precision_config"])
    if isinstance(sharding := attrs.get("sharding"), tuple):
        attrs["sharding"] = f"{{{' '.join(map(str, sharding))}}}"
    op.kind, op.attrs = f"hlo.{_KINDS.get(name, name)}", without_defaults(attrs, _NEUTRAL)
    # HLO writes StableHLO's splat constant as the broadcast of a scalar.
    is_splat = name == "broadcast_in_dim" and not op.attrs and [each.is_literal for each in op.inputs] == [True]
    op.is_literal = translate and is_splat


MEANING = Meaning("hlo", ("stablehlo", "mhlo", "chlo"), restate, has_typed_results=True)
