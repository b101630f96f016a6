"""What part a node plays: an op, the plumbing between ops, or the holder of a body."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .model import Function, Node, Value
from .program import Program

_PACKERS = frozenset(
    (
        *("hlo.tuple", "stablehlo.tuple", "mhlo.tuple"),
        *("torch.prim.ListConstruct", "torch.prim.TupleConstruct", "torch.derefine"),
    )
)
_UNPACKERS = frozenset(
    (
        *("hlo.get-tuple-element", "stablehlo.get_tuple_element", "mhlo.get_tuple_element"),
        *("torch.prim.ListUnpack", "torch.prim.TupleUnpack"),
    )
)
_ANNOTATIONS = ("torch.symbolic_int", "torch.bind_symbolic_shape")
_SIZE_QUERIES = frozenset(
    (
        *("onnx.Shape", "onnx.Size", "hlo.get-dimension-size", "stablehlo.get_dimension_size"),
        *("torch.aten.size", "torch.aten.size.int", "torch.aten.numel", "torch.aten.dim"),
        *("shape.shape_of", "tensor.dim"),
    )
)
_CONTROL = frozenset(
    (
        *(f"{dialect}.{kind}" for dialect in ("stablehlo", "mhlo") for kind in ("while", "if", "case")),
        *("hlo.while", "hlo.conditional", "torch.prim.If", "torch.prim.Loop", "scf.if", "scf.for", "scf.while"),
        *("onnx.If", "onnx.Loop", "onnx.Scan", "onnx.SequenceMap"),
    )
)


def is_packer(node: Node) -> bool:
    return node.op in _PACKERS


def is_unpacker(node: Node) -> bool:
    return node.op in _UNPACKERS


def is_plumbing(node: Node) -> bool:
    """It only holds a constant, or puts values into a list or tuple or takes them out."""
    return node.role == "constant" or is_packer(node) or is_unpacker(node)


def asks_size(node: Node) -> bool:
    """It reads the shape of its first operand, and not the values."""
    return node.op in _SIZE_QUERIES and bool(node.inputs)


def is_call(node: Node) -> bool:
    """It means what its one region means, on its operands."""
    return len(node.regions) == 1 and (node.role == "wrapper" or node.op == "stablehlo.composite")


def holds_code(node: Node) -> bool:
    """Its regions are parts of the program, where those of a `reduce` or a `sort` only say which one it is."""
    return is_call(node) or node.op in _CONTROL


def is_op(node: Node) -> bool:
    return node.role == "op" and not is_plumbing(node) and node.op not in _ANNOTATIONS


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
            for region in node.regions if program.format == "aten" or holds_code(node) else ():
                yield from () if region in seen else within(region)

    return list(within(program.entry))


def essential_ops(program: Program) -> list[str]:
    return [node.op for node in essential_nodes(program)]


def kind(node: Node) -> str:
    """`sum`, of `aten.sum.default` or `torch.aten.sum.dim_IntList`."""
    parts = node.op.removeprefix("torch.").removeprefix("com.").split(".")
    return parts[min(1, len(parts) - 1)]


def letters(word: str) -> str:
    """`Erf`, `erf` and `erf_` are one op in different dialects, and so are `reduce-window` and `reduce_window`."""
    return word.replace("_", "").replace("-", "").lower()
