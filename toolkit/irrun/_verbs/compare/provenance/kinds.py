"""One word for an op of a module and for what exporters make of it."""

from __future__ import annotations

from ...._graph.ops import info_named

# Canonical ops that exporters and decompositions turn into each other.
_LOWERED = {
    **dict.fromkeys(("identity", "dropout", "random_dropout"), "copy_of"),
    "conv_transpose": "conv",
    "upsample_nearest": "upsample",
}

FOLDED = "folded_batch_norm"
# Given the shape of the result, these cannot be wrong.
KEEP_ORDER = frozenset(("reshape", "copy_of"))
# Every lowering adds these, and optimizers merge them.
MOVE = KEEP_ORDER | {"transpose", "expand", "cast"}


def kind_of(op: str) -> str:
    name = info_named(op).name
    if op.endswith("_mode"):  # A division that rounds is lowered to a division and more.
        return f"{name}_mode"
    return _LOWERED.get(name, name)


def operands_read(op: str) -> slice:
    """The operands whose values matter. Exporters cut the ties to those that give only a shape or a dtype."""
    return slice(info_named(op).reads)
