"""Programs of made-up ops, with layers that repeat."""

from irrun._graph.model import Function, Node, Origin, Value
from irrun._graph.program import Program
from irrun._graph.types import TensorType

TYPE = TensorType("float32", (2, 3))


def layered(layers=12, size=8, *, modules=True, skip=lambda layer: 3, width=lambda layer: 3):
    """`start`, then `l0_0`, `l0_1`, ..., then `end`. A layer's last op also reads the one `skip` before it."""
    values, nodes = [Value("x", TYPE)], []

    def add(op, name, inputs, origin, type=TYPE):
        values.append(Value(name, type))
        nodes.append(Node(op, name, tuple(inputs), (values[-1],), origin=origin))

    add("toy.start", "start", values[-1:], Origin())
    for layer in range(layers):
        for index in range(size):
            module = f"net.layer.{layer}.{'ab'[2 * index // size]}" * modules
            inputs = [values[-1], values[-skip(layer)]] if index == size - 1 else values[-1:]
            type = TensorType("float32", (2, width(layer))) if index == 1 else TYPE
            origin = Origin(module, file="model.py", line=1 + 11 * index, code=f"y = stage{index}(y)")
            add(f"toy.op{index}", f"l{layer}_{index}", inputs, origin, type)
    add("toy.end", "end", values[-1:], Origin())
    return Program(Function("main", (values[0],), tuple(nodes), (values[-1],)), {}, None)
