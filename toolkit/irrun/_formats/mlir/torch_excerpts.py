"""torch-mlir names a constant after its value, so an excerpt that lacks `%int0` still says what that is."""

from __future__ import annotations

import re

_NAME = re.compile(r"%(?:(none|true|false)|int(-?\d+)|float(-?\d\.\d+e-?\d+|-?Inf))(?:_\d+)?(?![\w.$-])")
_INFINITIES = {"Inf": "0x7FF0000000000000", "-Inf": "0xFFF0000000000000"}


def spelled_constants(text: str) -> dict[str, str]:
    """By name, an op for each such constant that ops with no function around them use, and do not define."""
    if "func" in text or "torch." not in text:
        return {}
    found: dict[str, str] = {}
    for use in _NAME.finditer(text):
        word, whole, real = use.groups()
        if word:
            op = "none" if word == "none" else f"bool {word}"
        else:
            op = f"int {whole}" if whole else f"float {_INFINITIES.get(real, real)}"
        found[use[0]] = f"{use[0]} = torch.constant.{op}"
    defined = set(re.findall(r"(%[\w.$-]+)\s*=", text))
    return {name: op for name, op in found.items() if name not in defined}
