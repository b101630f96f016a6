"""Until its last users have gone."""

from . import diagnostics
from .diagnostics import headline as headline
from .diagnostics import mask as mask


def of_tool(stage: str, ending: str, output: str) -> str:
    return diagnostics.of_tool(stage, ending, output).fingerprint
