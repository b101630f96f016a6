"""An ATen program as the Python source of a module, written from its description."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..._graph.model import Value
from ..._graph.types import abbreviate

# Names that the source, or the script around it, needs for itself.
_RESERVED = {"self", "torch", "aten", "math", "operator", "float", "complex", "round"}


def module_source(function: Mapping[str, Any]) -> str:
    """A class `Model`, whose constructor takes the constants and whose `forward` takes the inputs."""
    lines = ["class Model(torch.nn.Module):"]
    if function["constants"]:
        names = [identifier(value["name"]) for value in function["constants"]]
        lines += [f"    def __init__({', '.join(['self', *names])}):", "        super().__init__()"]
        for name, value in zip(names, function["constants"], strict=True):
            attribute = value["attribute"]
            if value["parameter"]:
                line = f"self.{attribute} = torch.nn.Parameter({name}, requires_grad=False)"
            elif value.get("plain"):
                line = f"self.{attribute} = {name}"
            else:
                line = f'self.register_buffer("{attribute}", {name})'
            lines.append(f"        {line}  # {_type(value)}")
        lines.append("")
    constants = {value["name"]: f"self.{value['attribute']}" for value in function["constants"]}
    lines += [f"    {line}" for line in _function(function, "forward", constants)]
    body = "\n".join(lines)
    ops = set(_ops(function))
    imports = [f"import {name}\n" for name in ("math", "operator") if any(op.startswith(f"{name}.") for op in ops)]
    return f"{''.join(imports)}import torch\n\naten = torch.ops.aten\n\n\n{body}\n"


def identifier(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) or name in _RESERVED else name


def attribute_of(constant: Value) -> str:
    """What a program's module calls one of its constants."""
    import torch  # Programs of other formats use this file's literals, and need no torch.

    clashes = hasattr(torch.fx.GraphModule, constant.name) or constant.name in ("training", "meta")
    return identifier(f"{constant.name}_" if clashes else constant.name)


def comment(text: str) -> str:
    """`text` on one line, so that none of it can leave a comment."""
    return "".join(character if character.isprintable() else " " for character in text).strip()


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    return repr(value)


def _function(function: Mapping[str, Any], name: str, constants: Mapping[str, str]) -> Iterator[str]:
    def expression(arg: Any, node: Mapping[str, Any]) -> str:
        if isinstance(arg, list):
            return f"[{', '.join(expression(item, node) for item in arg)}]"
        if not isinstance(arg, dict):
            return literal(arg)
        ((kind, content),) = arg.items()
        if kind == "value":
            return constants.get(content) or identifier(content)
        if kind == "region":
            return identifier(node["regions"][content]["name"])
        if kind == "tuple":
            return _tuple([expression(item, node) for item in content])
        if kind == "complex":
            return literal(complex(*content))
        return f"torch.device({content[1]!r})" if content[0] == "device" else f"torch.{identifier(content[1])}"

    parameters = ["self"] * (name == "forward") + [identifier(value["name"]) for value in function["inputs"]]
    types = ", ".join(map(_type, function["inputs"]))
    yield f"def {name}({', '.join(parameters)}):" + (f"  # {types}" if types else "")
    previous = ""
    for node in function["nodes"]:
        origin = comment(": ".join(filter(None, (node["origin"]["module"], node["origin"]["code"]))))
        origin = f"The gradient of {origin}" if origin and node["origin"].get("backward") else origin
        if origin and origin != previous:
            yield f"    # {origin}"
        previous = origin
        for region in node["regions"]:
            yield from (f"    {line}" for line in _function(region, identifier(region["name"]), constants))
        arguments = [expression(arg, node) for arg in node["args"]]
        for key, arg in node["kwargs"].items():
            plain = key.isidentifier() and not keyword.iskeyword(key)
            arguments.append(f"{key}={expression(arg, node)}" if plain else f"**{{{key!r}: {expression(arg, node)}}}")
        call = f"{_callee(node['op'])}({', '.join(arguments)})"
        names = [identifier(value["name"]) for value in node["outputs"]]
        if names:
            targets = _tuple(names) if node["packed"] and len(names) == 1 else ", ".join(names)
            call = f"{targets} = {call}  # {', '.join(map(_type, node['outputs']))}"
        yield f"    {call}"
    outputs = [expression(output, {}) for output in function["outputs"]]
    yield f"    return {outputs[0] if function['bare'] else _tuple(outputs)}"


def _callee(op: str) -> str:
    namespace, *parts = op.split(".")
    if namespace == "builtins":
        return identifier(parts[0]).rstrip("_")
    if namespace not in ("aten", "math", "operator", "torch"):
        namespace, parts = "torch.ops", [namespace, *parts]
    for part in parts:  # `aten.random_.from` has a keyword for an overload's name.
        plain = part.isidentifier() and not keyword.iskeyword(part)
        namespace = f"{namespace}.{part}" if plain else f"getattr({namespace}, {part!r})"
    return namespace


def _ops(function: Mapping[str, Any]) -> Iterator[str]:
    for node in function["nodes"]:
        yield node["op"]
        for region in node["regions"]:
            yield from _ops(region)


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _type(value: Mapping[str, Any]) -> str:
    if value["shape"] is None:
        return comment(value["dtype"])
    return comment(f"{abbreviate(value['dtype'])}[{', '.join(map(str, value['shape']))}]")
