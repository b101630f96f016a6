"""Values, nodes and functions: plain immutable records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal

from .types import OpaqueType, Type


@dataclass(frozen=True, slots=True)
class Value:
    """An SSA value. Its name is unique in its program, regions included."""

    name: str
    type: Type


ABSENT = Value("", OpaqueType("none"))  # An optional operand that was left out. Nothing defines it; it reads as None.
COPY = "~~"  # In a name, this and a number mark a copy, as made by inlining a function twice.


def original_name(name: str) -> str:
    return name.partition(COPY)[0]


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands for `node.inputs[index]` inside an attribute, for dialects that mix operands into argument lists."""

    index: int


@dataclass(frozen=True, slots=True)
class Region:
    """Stands for `node.regions[index]` inside an attribute."""

    index: int


@dataclass(frozen=True, slots=True)
class Token:
    """A member of one of a dialect's enumerations, such as `Token("dtype", "float32")`."""

    kind: str
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a node came from: the module's path and class, and the line of the user's code.

    An op of a backward pass is marked `backward`, and has the origin of the forward op that it differentiates.
    """

    module: str = ""
    module_type: str = ""
    file: str = ""
    line: int | None = None
    code: str = ""
    cell: str = ""  # `In[3]`, where the file is a notebook's cell: its name is only a hash.
    backward: bool = False
    call: int = 0  # In a program of several successive calls, which one, from 1.

    @property
    def location(self) -> str:
        """`model.py:12`, or nothing where the line is unknown."""
        return f"{self.cell or PurePath(self.file).name}:{self.line}" if self.file else ""

    def __str__(self) -> str:
        place = " at ".join(filter(None, (module_and_type(self), location_and_code(self))))
        if self.backward:
            return f"the gradient of {place}" if place else "the backward pass"
        return place


def module_and_type(origin: Origin) -> str:
    """`encoder.0 (Linear)`, or as much of it as is known."""
    both = origin.module and origin.module_type
    return f"{origin.module} ({origin.module_type})" if both else origin.module or origin.module_type


def location_and_code(origin: Origin) -> str:
    """`model.py:12: y = f(x)`, or as much of it as is known."""
    return ": ".join(filter(None, (origin.location, origin.code)))


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One op, in its own dialect.

    `writes` lists the operands that it changes in place, and `aliases` the (result, operand) pairs that may share
    storage. `unstable` marks results that differ from run to run. `role` sets apart the nodes that compute nothing.
    `regions` holds bodies and called functions alike; all callers of a function share the one object. `problems` are
    the ways in which the node fails verification, and `refusal` is why it cannot run at all, if its reader knows.
    `opset` is the version of its dialect, where that has versions. Nodes may share their `attrs`.
    """

    op: str
    name: str
    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    regions: tuple[Function, ...] = ()
    writes: tuple[int, ...] = ()
    aliases: tuple[tuple[int, int], ...] = ()
    unstable: Literal["random", "uninitialised"] | None = None
    role: Literal["op", "constant", "wrapper"] = "op"
    origin: Origin = Origin()
    problems: tuple[str, ...] = ()
    refusal: str = ""
    opset: int | None = None
    _native: Any = None  # The op as it was read, for the format's writer.

    @property
    def reads(self) -> tuple[Value, ...]:
        """The operands, and the outer values that its regions capture."""
        if not self.regions:
            return self.inputs
        return self.inputs + tuple(value for region in self.regions for value in region.captures)

    @property
    def is_view(self) -> bool:
        return bool(self.aliases) and not self.writes

    def describe(self) -> str:
        origin = str(self.origin)
        return f"{self.name} ({self.op})" + (f" from {origin}" if origin else "")

    def __repr__(self) -> str:
        return f"<Node {self.describe()}>"


# A frozen dataclass sets each field by a call, which would be a third of the time that it takes to read an op. So the
# readers of text fill in an instance of a subclass that is not frozen, and then give that its proper class.


_ORIGIN = vars(Node)["origin"]  # The slot, which may hold a function until the origin is first asked for.


class _OpenValue(Value):
    __slots__ = ()
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__


class _OpenNode(Node):
    __slots__ = ()
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__
    origin = _ORIGIN


def _origin(node: Node) -> Origin:
    origin = _ORIGIN.__get__(node)
    if not isinstance(origin, Origin):
        _ORIGIN.__set__(node, origin := origin(node._native))
    return origin


Node.origin = property(_origin, _ORIGIN.__set__)  # type: ignore[misc, assignment]


def read_value(name: str, type: Type) -> Value:
    """`Value(name, type)`, for a reader that makes millions."""
    value: Any = object.__new__(_OpenValue)
    value.name = name
    value.type = type
    value.__class__ = Value
    return value


def read_node(
    op: str,
    name: str,
    inputs: tuple[Value, ...],
    outputs: tuple[Value, ...],
    attrs: Mapping[str, Any],
    regions: tuple[Function, ...],
    unstable: Literal["random", "uninitialised"] | None,
    role: Literal["op", "constant", "wrapper"],
    origin: Origin | Callable[[Any], Origin],
    problems: tuple[str, ...],
    refusal: str,
    opset: int | None,
    written: Any,
) -> Node:
    """A `Node`, for a reader that makes millions. A function finds `origin` from `written` when it is first needed."""
    node: Any = object.__new__(_OpenNode)
    node.op = op
    node.name = name
    node.inputs = inputs
    node.outputs = outputs
    node.attrs = attrs
    node.regions = regions
    node.writes = node.aliases = ()
    node.unstable = unstable
    node.role = role
    node.origin = origin
    node.problems = problems
    node.refusal = refusal
    node.opset = opset
    node._native = written
    node.__class__ = Node
    return node


@dataclass(frozen=True, eq=False)
class Function:
    """A body of nodes in execution order: a program's function, or a node's region."""

    name: str
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    _native: Any = field(default=None, repr=False)  # The function as it was read, for the format's writer.

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values used here and defined outside: constants, or values of an enclosing function."""
        defined = {ABSENT.name, *(value.name for value in self.inputs)}
        defined.update(value.name for node in self.nodes for value in node.outputs)
        used = [value for node in self.nodes for value in node.reads] + list(self.outputs)
        return tuple({value.name: value for value in used if value.name not in defined}.values())

    @cached_property
    def producers(self) -> Mapping[str, int]:
        """The position of the node that defines each value."""
        return {value.name: position for position, node in enumerate(self.nodes) for value in node.outputs}

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its regions. A function with many callers follows only the first."""
        return self._walk(set())

    def _walk(self, seen: set[Function]) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                if region not in seen:
                    seen.add(region)
                    yield from region._walk(seen)


def native(item: Node | Function) -> Any:
    """The format's own record of a node or function as it was read, or None if an edit made it."""
    return item._native


def map_attribute(attribute: Any, leaf: Callable[[Any], Any]) -> Any:
    """Apply `leaf` to everything inside nested tuples."""
    if isinstance(attribute, tuple):
        return tuple(map_attribute(item, leaf) for item in attribute)
    return leaf(attribute)
