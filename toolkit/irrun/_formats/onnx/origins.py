"""Where a node came from, as far as its exporter said."""

from __future__ import annotations

import re

from onnx import NodeProto

from ..._graph.model import Origin

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9}), in .*(?:\n(?! *File ") *(.*))?', re.MULTILINE)
_SCRIPT_FRAME = re.compile(r"^(\S[^()\n]*)\((\d{1,9})\): \S+$", re.MULTILINE)
_QUOTED = re.compile(r"'([^']*)'")
_TORCH = re.compile(r"[/\\]torch[/\\]")


def origin_of(node: NodeProto) -> Origin:
    notes = {entry.key: entry.value for entry in node.metadata_props if isinstance(entry.value, str)}
    # The last entry of each list is the op itself.
    scopes = _QUOTED.findall(notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    classes = _QUOTED.findall(notes.get("pkg.torch.onnx.class_hierarchy", ""))[:-1]
    module = scopes[-1] if scopes else _module_in(node.name)
    frames = _FRAME.findall(notes.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    if not frames and isinstance(node.doc_string, str):  # The TorchScript exporter's, innermost first.
        frames = [(file, line, "") for file, line in _SCRIPT_FRAME.findall(node.doc_string)]
    file, line, code = next((frame for frame in frames if not _TORCH.search(frame[0])), ("", "", ""))
    return Origin(module, classes[-1].rpartition(".")[2] if classes else "", file, int(line) if line else None, code)


def _module_in(name: str) -> str:
    """`/layer1/layer1.0/conv1/Conv` is in `layer1.0.conv1`: an item of a container repeats the container's name."""
    scopes = [scope for scope in name.split("/")[:-1] if scope]
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    return ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
