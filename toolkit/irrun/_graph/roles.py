"""What part a node plays: an op, the plumbing between ops, or the holder of a body."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .model import Function, Node, Value
from .ops import info
from .program import Program

_HOLDS_CODE = ("call", "branch", "loop", "block")


def is_packer(node: Node) -> bool:
    return info(node).structure == "packs"


def is_unpacker(node: Node) -> bool:
    return info(node).structure == "unpacks"


def is_plumbing(node: Node) -> bool:
    """It only holds a constant, or puts values into a list or tuple or takes them out."""
    return node.role == "constant" or is_packer(node) or is_unpacker(node)


def asks_size(node: Node) -> bool:
    """It reads the shape of its first operand, and not the values."""
    return info(node).structure == "measures" and bool(node.inputs)


def is_call(node: Node) -> bool:
    """It means what its one region means, on its operands."""
    structure = info(node).structure
    return len(node.regions) == 1 and (structure == "call" or (node.role == "wrapper" and structure != "block"))


def holds_code(node: Node) -> bool:
    """Its regions are parts of the program, where those of a `reduce` or a `sort` only say which one it is."""
    return is_call(node) or info(node).structure in _HOLDS_CODE


def is_combining(node: Node) -> bool:
    """Its regions only say what to do with single elements."""
    return bool(node.regions) and info(node).structure == "combines"


def is_loop(node: Node) -> bool:
    return info(node).structure == "loop"


def is_op(node: Node) -> bool:
    return node.role == "op" and not is_plumbing(node) and info(node).structure != "annotates"


def with_inner(node: Node) -> Iterator[Node]:
    """The node, then every node of its regions, at any depth."""
    yield node
    for region in node.regions:
        yield from region.walk()


def own_captures(function: Function, is_callee: Callable[[Node, Function], bool]) -> list[Value]:
    """Without the constants that only a callee needs: it cannot see its caller's, so it is written with its own."""

    def reads(body: Function) -> Iterator[Value]:
        yield from body.outputs
        for node in body.nodes:
            yield from node.inputs
            yield from (value for region in node.regions if not is_callee(node, region) for value in reads(region))

    read = {value.name for value in reads(function)}
    return [value for value in function.captures if value.name in read]


def essential_nodes(program: Program) -> list[Node]:
    """The ops in order, in branches, loops and callees too: no constants, plumbing, wrappers or combiner bodies."""
    seen: set[Function] = set()

    def within(function: Function) -> Iterator[Node]:
        seen.add(function)
        for node in function.nodes:
            if is_op(node):
                yield node
            for region in node.regions if holds_code(node) else ():
                yield from () if region in seen else within(region)

    return list(within(program.entry))


def essential_ops(program: Program) -> list[str]:
    return [node.op for node in essential_nodes(program)]


def kind(node: Node) -> str:
    """The op's own word, as a compiler's message would have it: `sum`, of `torch.aten.sum.dim_IntList`.

    That is only a spelling. `ops.info` says what the op is.
    """
    parts = node.op.removeprefix("torch.").split(".")
    return parts[-1] if node.opset else parts[min(1, len(parts) - 1)]


def letters(word: str) -> str:
    """`Erf`, `erf` and `erf_` are one op in different dialects, and so are `reduce-window` and `reduce_window`."""
    return word.replace("_", "").replace("-", "").lower()
