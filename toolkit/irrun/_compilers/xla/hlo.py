"""From HLO to StableHLO. What XLA's own passes added must go first: it takes neither fusions nor bitcasts."""

from __future__ import annotations

from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.errors import Unprepared

_PRINT = """\
printing = xla_client.hlo.HloPrintOptions()
printing.print_large_constants = printing.print_operand_shape = True
hlo = xla_client.hlo.hlo_module_from_text(model).to_string(printing)"""

_FUSIONS = r"""# StableHLO has no fusions, so they become calls.
hlo = re.sub(r" fusion\((.*?)\), kind=k\w+, calls=", r" call(\1), to_apply=", hlo)"""

_BITCASTS = r"""# A bitcast is a reshape of the axes as they lie in memory.
def without_layouts(match):
    root, name, dtype, sizes, layout, their_sizes, their_layout, operand = match.groups("")
    def in_memory(sizes, layout):
        axes = [int(axis) for axis in re.findall(r"\d+", layout)][::-1]
        return axes, f"{dtype}[{','.join(sizes.split(',')[axis] for axis in axes)}]"
    (before, flat), (after, reshaped) = in_memory(their_sizes, their_layout), in_memory(sizes, layout)
    back = [after.index(axis) for axis in range(len(after))]
    return (
        f"{name}.memory = {flat} transpose({operand}), dimensions={{{str(before)[1:-1]}}}\n"
        f"{name}.reshaped = {reshaped} reshape({name}.memory)\n"
        f"{root}{name} = {dtype}[{sizes}] transpose({name}.reshaped), dimensions={{{str(back)[1:-1]}}}"
    )
shape = r"\[([\d,]*)\](?:\{([\d,]*)[^}]*\})?"
hlo = re.sub(rf"(ROOT )?(\S+) = (\w+){shape} bitcast\(\w+{shape} (\S+)\)", without_layouts, hlo)"""

_TRANSLATE = """\
proto = xla_client.hlo.hlo_module_from_text({text}).as_serialized_hlo_module_proto()
stablehlo = str(ir.Module.parse(jaxlib._jax.mlir.hlo_to_stablehlo(proto), mlir.make_ir_context()))"""


def translation(program: Program) -> str:
    """Lines that leave the text in `stablehlo`."""
    nodes = list(program.entry.walk())
    for node in nodes:
        if node.op == "hlo.bitcast" and not _only_moves_axes(node):
            raise Unprepared(f"irrun cannot hand {node.describe()} to xla: StableHLO has no tiles, nor such a bitcast.")
    ops = {node.op for node in nodes}
    undoing = [code for op, code in (("hlo.fusion", _FUSIONS), ("hlo.bitcast", _BITCASTS)) if op in ops]
    return "\n".join([_PRINT, *undoing, _TRANSLATE.format(text="hlo")]) if undoing else _TRANSLATE.format(text="model")


def _only_moves_axes(node: Node) -> bool:
    dtypes = {getattr(value.type, "dtype", None) for value in (*node.inputs, *node.outputs)}
    layouts = (node.attrs.get(name, {}) for name in ("operand_layout", "result_layout"))
    return len(dtypes) == 1 and not any(layout.get("tiles") for layout in layouts)
