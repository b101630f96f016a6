"""How ops of ONNX are compared, in its own files and in torch-mlir's."""

from ..._graph.dataflow import Op
from ..._graph.model import Region, map_attribute
from ..meaning import Meaning, count_from_front, plain, without_defaults

_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


def _restate(op: Op, translate: bool) -> None:
    from onnx import helper

    from ..._formats.onnx.schemas import schema_of

    attrs, schema = op.attrs, schema_of(op.node.op, op.node.opset)
    for name, attribute in schema.attributes.items() if schema else ():
        if attribute.default_value.type:
            default = helper.get_attribute_value(attribute.default_value)
            default = tuple(default) if isinstance(default, list) else default
            default = map_attribute(default, lambda each: each.decode() if isinstance(each, bytes) else plain(each))
            if name == "axis":  # Its default changes with the opset.
                attrs.setdefault(name, default)
            elif attrs.get(name) == default:
                del attrs[name]
    if op.node.op != "onnx.OneHot":
        count_from_front(op, "axis")
    if op.node.op in ("onnx.Conv", "onnx.ConvTranspose"):  # The weight's shape says the same.
        attrs.pop("kernel_shape", None)
    if op.node.op == "onnx.If" and op.node.attrs.get("then_branch") == Region(0) and len(op.regions) == 2:
        _swap_branches(op)
    op.attrs = without_defaults(attrs, _NEUTRAL)
    op.inputs = [slot for slot in op.inputs if not (slot.op and slot.op.node.op == "torch.constant.none")]


def _swap_branches(op: Op) -> None:
    """Put the branches into the order of their names, which torch-mlir uses."""
    first, second = op.regions
    split = 1 + len(first.inputs)
    op.regions, op.inputs = (second, first), op.inputs[:1] + op.inputs[split:] + op.inputs[1:split]


MEANING = Meaning(
    "onnx",
    ("onnx",),
    _restate,
    omits_ranks=True,
    is_export_lossy=True,
    picks="first",
    overwrites={"onnx.ScatterND": "points", "onnx.ScatterElements": "elements"},
)
