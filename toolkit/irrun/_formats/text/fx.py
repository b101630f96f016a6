"""Find the graphs that PyTorch prints, and list their statements as syntax trees. Nothing here runs any of the text."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..source import Source

# What a quotation or torch's logger puts before each line.
_PREFIX = re.compile(r"^(?:> ?)*(?:(?:\[rank\d+\]:)?[VIWE]\d{4} .*?:\d+\] (?:\[[\d/_!]+\] )?(?:\[__\w+\] ?)?)?", re.M)
_CLASS = re.compile(r"(\s*)class (\S+?)\(torch\.nn\.Module\):")
_NODE = re.compile(
    r"%(?P<name>\w+) *: (?P<type>.*?)\[(?:num_users|#users)=\d+\] *= (?P<kind>\w+)\[target=(?P<target>[^\]]+)\]"
    r"(?:\(args = (?P<args>.*), kwargs = (?P<kwargs>\{.*\})\)|\(default=.*\))?"
)
_ORIGIN = re.compile(r"# File: (.+?):(\d+) in (\S+), code: (.*)")
_WEIGHT = re.compile(
    r"^\s*(\w+): (?:PARAMETER|BUFFER|CONSTANT_TENSOR)\b"
    r"|InputKind\.(?:PARAMETER|BUFFER|CONSTANT_TENSOR): \d>, arg=TensorArgument\(name='(\w+)'",
    re.M,
)
_MOST_CHARACTERS = 1 << 20  # Of a statement.


@dataclass(frozen=True)
class Statement:
    """`name = value`, or with no name a `return`. `offset` is where its line starts, and `trace` is a stack trace."""

    name: str
    value: ast.expr
    offset: int
    type: str = ""
    trace: str = ""


@dataclass
class Graph:
    """`inputs` maps names to their printed types. `inner` are the subgraphs, by the names of their classes."""

    name: str
    offset: int
    inputs: dict[str, str] = field(default_factory=dict)
    body: list[Statement] = field(default_factory=list)
    inner: dict[str, Graph] = field(default_factory=dict)


def may_hold_graph(text: str) -> bool:
    return ("def forward(" in text and "torch." in text and " = None" in text) or (
        "torch.ops." in text and ("def forward(" in text or "= placeholder[target=" in text)
    )


def unprefixed(text: str) -> str:
    return "\n".join(map(str.rstrip, _PREFIX.sub("", text).split("\n")))


def weights_in(text: str) -> set[str]:
    """The inputs that an exported program's signature lists as its own tensors."""
    return {new or old for new, old in _WEIGHT.findall(text)}


def starts(text: str) -> list[int]:
    """Where each outermost graph starts. The `forward` of a model that someone wrote is none."""
    found, outer = [], None
    opening = re.compile(r"^([ \t]*)(?:def forward\(|graph\(\):)", re.M)
    matches = list(opening.finditer(text))
    for match, end in zip(matches, [*(each.start() for each in matches[1:]), len(text)], strict=False):
        if outer is not None and len(match[1]) > outer and _class_before(text, match.start()):
            continue
        body = re.split(r"\n\s*return\b", text[match.start() : end], maxsplit=1)[0]
        is_printed = re.search(r"= torch\.ops\.|= placeholder\[target=|;  \w+ = .*None", body)
        outer = len(match[1]) if is_printed and "def" in match[0] else None
        found += [match.start()] * bool(is_printed)
    return found


def graph_at(source: Source, start: int) -> Graph:
    lines = _lines(source.text, start)
    if source.text[start:].lstrip().startswith("graph():"):
        return _listed(source, start, lines)
    graph = _coded(source, start, lines)
    stack = [(_indent(source.text, start), graph)]
    for offset, line in lines:
        if line.startswith("def forward("):
            while stack and _indent(source.text, offset) <= stack[-1][0]:
                stack.pop()
            if not stack:
                break
            inner = _coded(source, offset, _lines(source.text, offset))
            stack[-1][1].inner[inner.name] = inner
            stack.append((_indent(source.text, offset), inner))
    return graph


def calls_of(source: Source, pattern: str, start: int = 0) -> Iterator[tuple[str, ast.Call]]:
    """The lines of a script that are one call of what `pattern` matches, each with the name that it is assigned to."""
    for match in re.compile(rf"^[ \t]*(?:(\w+) = )?((?:{pattern})\(.*(?:\n+ +\[.*)*)", re.M).finditer(
        source.text, start
    ):
        (statement, *_) = _parsed(source, match.start(), match[2])
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            yield match[1] or "", statement.value


def _lines(text: str, start: int) -> Iterator[tuple[int, str]]:
    return ((match.start(), match[0].strip()) for match in re.compile(r"^.*\S", re.M).finditer(text, start))


def _indent(text: str, offset: int) -> int:
    line = text[offset : offset + 400]
    return len(line) - len(line.lstrip())


def _class_before(text: str, offset: int) -> str:
    last = text.rfind("class ", max(offset - (1 << 16), 0), offset)
    match = _CLASS.match(text, last) if last >= 0 and "def forward(" not in text[last:offset] else None
    return match[2] if match else ""


def _parsed(source: Source, offset: int, code: str) -> list[ast.stmt]:
    if len(code) > _MOST_CHARACTERS:
        raise source.error(offset, f"A statement is longer than the limit of {_MOST_CHARACTERS:,} characters.")
    try:
        return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise source.error(
            offset, f"This is no statement of a printed graph: {getattr(error, 'msg', error)}."
        ) from None


def _printed_type(annotation: ast.expr | None) -> str:
    if isinstance(annotation, ast.Constant):
        return str(annotation.value)
    return ast.unparse(annotation) if annotation else ""


def _coded(source: Source, start: int, lines: Iterator[tuple[int, str]]) -> Graph:
    """A `forward` in Python. Each statement is one line, so indentation that was lost does no harm."""
    name = _class_before(source.text, start)
    graph, header, trace = Graph(name if name.isidentifier() else "forward", start), [], ""
    for _, line in lines:
        header.append(line)
        if line.endswith(":"):
            break
    (definition,) = _parsed(source, start, "\n".join(header) + " pass")[:1]
    parameters = definition.args.args if isinstance(definition, ast.FunctionDef) else []
    graph.inputs = {each.arg: _printed_type(each.annotation) for each in parameters if each.arg != "self"}
    for offset, line in lines:
        if line.startswith(("```", "...")):
            break
        if line.startswith("#"):
            origin = _ORIGIN.match(line)
            trace = 'File "{}", line {}, in {}\n    {}'.format(*origin.groups()) if origin else ""
            continue
        if line.count("(") > line.count(")") and not source.text[offset:].strip().count("\n"):  # It was cut short.
            break
        for each in _parsed(source, offset, line):
            match each:
                case ast.Return(value):
                    graph.body.append(Statement("", value or ast.Tuple([]), offset))
                    return graph
                case ast.Assign(value=ast.Constant(None)):
                    pass  # A value is released.
                case ast.Assign(value=ast.Call(ast.Attribute(attr="tree_flatten_spec"))):
                    pass  # The arguments are flat already.
                case ast.AnnAssign(ast.Name(name), annotation, None) if name in graph.inputs:
                    graph.inputs[name] = _printed_type(annotation)
                case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                    graph.body.append(Statement(name, value, offset, _printed_type(annotation), trace))
                case ast.Assign([ast.Name(name)], value):
                    graph.body.append(Statement(name, value, offset, "", trace))
                case _:
                    raise source.error(offset, "A printed graph has only assignments and a return.")
    return graph


def _listed(source: Source, start: int, lines: Iterator[tuple[int, str]]) -> Graph:
    """What `print(graph)` gives."""
    graph = Graph("forward", start)
    next(lines)
    for offset, line in lines:
        if line.startswith("return "):
            graph.body.append(Statement("", _argument(source, offset, line.removeprefix("return "), "%"), offset))
        if not (node := _NODE.fullmatch(line)):
            break
        name, declared = node["name"], "".join(re.findall(r'"(.*)"', node["type"]))
        if node["kind"] == "placeholder":
            graph.inputs[name] = declared
            continue
        owner = "self." * (node["kind"] != "call_function")
        value = _argument(source, offset, f"%{owner}{node['target']}")
        if node["args"] is not None:
            args, options = (_items(node[each][1:-1]) for each in ("args", "kwargs"))
            pairs = (each.partition(": ") for each in options)
            keywords = [ast.keyword(key, _argument(source, offset, given)) for key, _, given in pairs]
            value = ast.Call(value, [_argument(source, offset, each) for each in args], keywords)
        graph.body.append(Statement(name, value, offset, declared))
    return graph


def _argument(source: Source, offset: int, text: str, mark: str = "", depth: int = 0) -> ast.expr:
    """Strings are printed without quotes, and values with a `%`, which those in a `return` lack."""
    if text[:1] in ("(", "[") and depth < 50:
        return ast.List([_argument(source, offset, each, mark, depth + 1) for each in _items(text[1:-1])])
    if re.fullmatch(r"%[\w.]+", mark + text) and not text[0].isdigit():
        text = re.sub(r"\.(\d+)", r"._\1", text.removeprefix("%"))
    elif not re.fullmatch(r"-?(inf|nan|\d[\d.e+j-]*)|True|False|None|torch\.\w+", text):
        return ast.Constant(text)
    (statement,) = _parsed(source, offset, text)
    return statement.value if isinstance(statement, ast.Expr) else ast.Constant(text)


def _items(text: str) -> list[str]:
    found, depth, start = [], 0, 0
    for mark in re.finditer(r"[(\[{]|[)\]}]|, |,$", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0].startswith(",") and not depth:
            found.append(text[start : mark.start()])
            start = mark.end()
    return [*found, text[start:]] if text[start:] else found
