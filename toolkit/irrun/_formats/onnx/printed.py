"""ONNX graphs as three printers give them: `printable_graph`, the exporter's `verbose=True`, and `onnx_ir`.

Each has one line for a node. What they leave out of a tensor becomes a missing constant.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ..._graph.program import Program
from ..._support.errors import summarize
from ..source import Partial, Source, Truncated, listed
from .reader import from_proto

_NAME = r'%(?:"(?P<quoted>[^"\n]*)"|(?P<bare>[^\s,()\[\]]+))'
_TYPES = (
    r"<(?P<ir>\w+|\?),(?:\[(?P<ir_dims>[^\]]*)\]|\?)>",
    r"\[(?P<plain>[A-Z\d]+)(?:, (?P<plain_dims>[^\]]*))?\]",
    r" : (?P<script>\w+)(?:\((?P<script_dims>[^)]*)\))?",
)
_VALUE = re.compile(rf"{_NAME}(?:{'|'.join(_TYPES)})?(?:\{{(?P<content>[^{{}}]*)\}})?|(?<!\w)None\b|%(?=[,)]|$)")
_NODES = (
    re.compile(r"(?P<outs>%.*?) ⬅️? (?P<domain>[\w.]*)::(?P<op>\w+)\((?P<ins>.*?)\)(?: \{(?P<attrs>.*)\})?"),
    re.compile(
        r"(?P<outs>%.*?) = (?:(?P<domain>[\w.]+)::)?(?P<op>\w+)(?:\[(?P<attrs>.*?)\])?\((?P<ins>[^()]*)\)(?:,? .*)?"
    ),
)
_ATTRIBUTE = re.compile(r"(?:^|, )(\w+) ?= ?((?:\"[^\"]*\"|'[^']*'|\(array\(.*?name=[^)]*\)|.)*?)(?=, \w+ ?=|$)")
_SCRIPT_DTYPES = {
    "Float": "FLOAT",
    "Double": "DOUBLE",
    "Half": "FLOAT16",
    "BFloat16": "BFLOAT16",
    "Bool": "BOOL",
    "Long": "INT64",
    "Int": "INT32",
    "Short": "INT16",
    "Char": "INT8",
    "Byte": "UINT8",
}
_ABSENT_FILE = "<not printed>"


def read(source: Source, start: int) -> Program:
    """The graph whose header is at offset `start`."""
    reader = _Reader(source)
    for match in re.compile(r"^.*\S", re.M).finditer(source.text, start):
        if not reader.line(match.start(), re.sub(r"^\s*\d+ \|", "", match[0]).strip()):
            break
    printed = re.findall(r"opset_imports=(\{.*\})", source.text[max(start - 2000, 0) : start])
    try:
        return reader.program(_literal(printed[-1]) if printed else None)
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise source.error(start, f"This graph is not as ONNX prints one: {summarize(error)[:300]}") from error


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._graph = source, helper.make_graph([], "main", [], [])
        self._types: dict[str, tuple[int, list[Any] | None]] = {}
        self._contents: dict[str, Any] = {}
        self._declared: dict[str, bool] = {}  # The header's values, each with whether it is an initializer.
        self._absent: set[str] = set()
        self._part = "inputs"

    def line(self, offset: int, text: str) -> bool:
        """Whether more may follow."""
        if text.startswith("return"):
            self._graph.output.extend(map(self._info, self._names(text)))
            return False
        if node := next(filter(None, (each.fullmatch(text) for each in _NODES)), None):
            self._node(node, offset)
        elif self._graph.node and not text.startswith("#"):
            if text.startswith(("%", "block")) and self._source.text.find("\n", offset) > 0:
                raise self._source.error(offset, "irrun reads printed ONNX nodes of one line, without subgraphs.")
            return False
        elif part := re.match(r"(?:\) )?(?:optional )?(inputs|outputs|initializers)\b", text):
            self._part = part[1]
        elif self._part != "outputs":
            self._declared |= dict.fromkeys(self._names(text), self._part == "initializers")
        return True

    def program(self, opsets: Any) -> Program:
        graph, notes = self._graph, list[str]()
        made = {name for node in graph.node for name in node.output}
        used = dict.fromkeys(name for node in graph.node for name in node.input if name)
        if not graph.output:
            notes.append(Truncated("The text ends before the graph does, so its unused values are its results."))
            graph.output.extend(self._info(name) for node in graph.node for name in node.output if name not in used)
        if undefined := [name for name in used if name not in made and name not in self._declared]:
            notes.append(Partial(f"The text has neither values nor types for {listed(undefined)}, now inputs."))
        for name in (*self._declared, *undefined):
            if self._declared.get(name):
                graph.initializer.append(self._tensor(name))
            else:
                graph.input.append(self._info(name))
        outputs = {each.name for each in graph.output}
        graph.value_info.extend(self._info(name) for name in self._types if name in made - outputs)
        if not isinstance(opsets, dict):
            opsets = dict.fromkeys((each.domain for each in graph.node), 1) | {"": onnx.defs.onnx_opset_version() - 1}
            notes.append(f"The text gives no opset, so it is read as {opsets['']}.")
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        program = from_proto(helper.make_model(graph, opset_imports=imports, ir_version=10))
        return replace(program, notes=(*program.notes, *notes))

    def _names(self, text: str) -> list[str]:
        """Those of the values in a text, whose types and contents are noted."""
        names = []
        for value in _VALUE.finditer(text):
            names.append(name := value["quoted"] or value["bare"] or "")
            kind = value["ir"] or value["plain"] or _SCRIPT_DTYPES.get(value["script"] or "", "")
            if kind in TensorProto.DataType.keys():  # noqa: SIM118
                self._types[name] = TensorProto.DataType.Value(kind), _shape(value)
            if (content := _literal(value["content"] or "")) is not None:
                self._contents[name] = content
        return names

    def _info(self, name: str) -> Any:
        known = self._types.get(name)
        return helper.make_tensor_value_info(name, *known) if known else helper.make_empty_tensor_value_info(name)

    def _tensor(self, name: str) -> TensorProto:
        kind, shape = self._types[name]
        sizes = [each if isinstance(each, int) else 1 for each in shape or ()]
        if name in self._contents:
            array = np.array(self._contents[name]).astype(helper.tensor_dtype_to_np_dtype(kind))
            return numpy_helper.from_array(array.reshape(sizes), name)
        tensor = TensorProto(name=name, data_type=kind, dims=sizes, data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=_ABSENT_FILE)
        return tensor

    def _node(self, found: re.Match[str], offset: int) -> None:
        domain = "" if found["domain"] in (None, "onnx") else found["domain"]
        outputs, printed = self._names(found["outs"]), dict(_ATTRIBUTE.findall(found["attrs"] or ""))
        name = _literal(printed.pop("onnx_name", "''"))
        if (domain, found["op"]) == ("prim", "Constant"):  # It stands for an operand that is left out.
            self._absent.update(outputs)
            return
        if found["op"] == "Constant" and "value" in printed:
            if (numbers := _numbers(printed["value"])) is not None:
                self._contents[outputs[0]] = numbers
            if outputs[0] in self._types:
                self._declared[outputs[0]] = True
            return
        inputs = ["" if each in self._absent else each for each in self._names(found["ins"])]
        node = helper.make_node(found["op"], inputs, outputs, name, domain=domain)
        try:
            node.attribute.extend(_attributes(node, printed))
        except (ValueError, TypeError) as error:
            raise self._source.error(offset, f"{error} Pass the .onnx file.") from error
        self._graph.node.append(node)


def _attributes(node: Any, printed: dict[str, str]) -> Iterator[AttributeProto]:
    """Printers drop a float's point, so the op's schema says which numbers are floats."""
    kinds = {}
    if onnx.defs.has(node.op_type, node.domain):
        kinds = {name: each.type for name, each in onnx.defs.get_schema(node.op_type, node.domain).attributes.items()}
    for name, text in printed.items():
        if (value := _literal(text)) is None:
            raise ValueError(f"The attribute {name} is a tensor or a subgraph, which is not printed whole.")
        kind = int(kinds[name]) if name in kinds else None
        if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            value = np.array(value, float).tolist()
        yield helper.make_attribute(name, value, attr_type=kind)


def _shape(value: re.Match[str]) -> list[Any] | None:
    if (text := value["ir_dims"]) is not None:
        sizes = text.split(",")
    elif (text := value["plain_dims"]) is not None:  # A name may have an `x` in it too.
        sizes = [] if text == "scalar" else re.split(r"(?<=[\d?])x|x(?=[\d?])|(?<=batch)x|(?<=size)x", text)
    elif (text := value["script_dims"]) is not None:
        sizes = re.split(r"(?:^|, )\w+=", text)[0].split(", ")
    else:
        return None
    return [int(each) if each.isdecimal() else None if each in "?*" else each for each in sizes if each]


def _numbers(text: str) -> Any:
    """Those of a tensor in an attribute, if it is printed whole."""
    spelled = re.fullmatch(r"\{(.*)\}|([-\d.e+ ]+)\[ \w+\{\d+\} \]|.*\(array\((.*?)(?:, dtype=\w+)?\), name=.*", text)
    if not spelled:
        return None
    return _literal(spelled[1] or spelled[3] or f"[{', '.join(spelled[2].split())}]")


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(re.sub(r"\binf\b", "1e999", text.strip()))
        return None if value is ... else value
    return None
