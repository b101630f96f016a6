"""What PyTorch's exporters leave in names and stack traces, in ONNX files and in the MLIR made from them."""

from __future__ import annotations

import re

_TORCH = re.compile(r"[/\\]torch[/\\]")


def is_torchs(file: str) -> bool:
    return bool(_TORCH.search(file))


def module_in(name: str) -> str:
    """The module's path in a node's name.

    `/layer1/layer1.0/conv1/Conv` is in `layer1.0.conv1`: an item of a container repeats the container's name.
    """
    scopes = [scope for scope in name.split("/")[:-1] if scope]
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    return ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
