"""Where a node came from, as far as its exporter said."""

from __future__ import annotations

import re

from onnx import NodeProto

from ..._graph.model import Origin
from ..scopes import is_torchs, module_in

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9}), in .*(?:\n(?! *File ") *(.*))?', re.MULTILINE)
_SCRIPT_FRAME = re.compile(r"^(\S[^()\n]*)\((\d{1,9})\): \S+$", re.MULTILINE)
_QUOTED = re.compile(r"'([^']*)'")
_FX_NODE = re.compile(r"%(\w+) : .{0,40}?call_function\[target=(?:torch\.ops\.)?([\w.]+)")
_SCOPED = re.compile(r"/(?:.*/)?([A-Za-z]+)(?:_\d+)?")


def origin_of(node: NodeProto) -> Origin:
    notes = {entry.key: entry.value for entry in node.metadata_props if isinstance(entry.value, str)}
    # The last entry of each list is the op itself.
    scopes = _QUOTED.findall(notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    classes = _QUOTED.findall(notes.get("pkg.torch.onnx.class_hierarchy", ""))[:-1]
    module = scopes[-1] if scopes else module_in(node.name)
    frames = _FRAME.findall(notes.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    if not frames and isinstance(node.doc_string, str):  # The TorchScript exporter's, innermost first.
        frames = [(file, line, "") for file, line in _SCRIPT_FRAME.findall(node.doc_string)]
    file, line, code = next((frame for frame in frames if not is_torchs(frame[0])), ("", "", ""))
    return Origin(module, classes[-1].rpartition(".")[2] if classes else "", file, int(line) if line else None, code)


def fx_node_of(node: NodeProto) -> tuple[str, str] | None:
    """The name and the op of the fx node that `torch.onnx.export(dynamo=True)` made this node for."""
    notes = (entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.fx_node")
    found = _FX_NODE.match(next((note for note in notes if isinstance(note, str)), ""))
    return (found[1], found[2]) if found else None


def scoped_op_of(node: NodeProto) -> str | None:
    """The op that the TorchScript exporter wrote into a name such as `/layer1/Conv_1`."""
    found = _SCOPED.fullmatch(node.name) if isinstance(node.name, str) else None
    return f"onnx.{found[1]}" if found else None
