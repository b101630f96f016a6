"""Which failure is this? The same bug must read the same in a model of a thousand ops and in one of a single op."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .diagnostics import from_error_line, top_native_frame, unquoted

# From here on a message quotes the graph or gives advice, and no longer says what went wrong.
_BOILERPLATE = re.compile(
    r"While executing |Original traceback|Set TORCHDYNAMO_VERBOSE|from user code|Traceback \(most recent call last\)"
    r"|^\s*(?:Command:|Output:|args\[\d+\]:|graph\(\):|def forward\()",
    re.MULTILINE,
)
_FAILED_CHECK = re.compile(
    r"Check failed|Assertion|assert|what\(\):|LLVM ERROR|UNREACHABLE|panicked|\bFATAL\b|^F\d{4} "
)
_STACK = re.compile(r"Fatal Python error|Check failure stack trace|^Stack dump", re.MULTILINE)
_TOP_FRAME = re.compile(r'^Current thread .*\n\s+File "(.+)", line \d+ in (\S+)', re.MULTILINE)
_GENERATED = re.compile(r"^<|torchinductor|ipykernel_\d+")

_MASKS = [
    (re.compile(pattern), mask)
    for pattern, mask in (
        (r"(?<![\w.])(?:\.{0,2}/[\w.+@-]+){2,}", "<path>"),
        (r"\b0x[0-9a-fA-F]+\b|\b(?=[a-z]*\d)[0-9a-z]{24,}\b", "#"),
        (r"loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "loc"),
        (r"%[\w.#]+|\b(?:node|p|b|c)_\w+", "<name>"),
        (r"""(?i)\b((?:name|input|operand|tensor)[:=]? ?)(['"]).*?\2""", r"\1<name>"),
        (r"\b(?:n|s|u|x|in_ptr|out_ptr|buf|tmp|arg|args_|op|val_|primals_|output_|input_)\d+(?:_\d+)*\b", "<name>"),
        (r"(?<=[A-Za-z_])(?:_\d+)+\b", ""),  # `add_12` is another `add`.
        (r"(?<=<)(?:(?:\d+|\?)x)+", ""),  # The sizes in `tensor<2x3xf32>`.
        (r"(?<![\w.])[-+]?\d+(?:x\d+)+\b", "#"),
        (r"(?<![A-Za-z_\d])[-+]?\d+(?:\.\d+)*(?:[eE][-+]?\d+)?", "#"),
        (r"[\[({](?:\s|[,*?+]|#|<name>)*[\])}]", "[]"),  # A shape of any rank.
        (r"\s+", " "),
        (r"(?<![^\s\[({])([^\s,]+)(?:, ?\1(?![\w.]))+", r"\1"),  # A list that names an op once for each use.
    )
]


def headline(message: str) -> str:
    """The lines of a message that say what went wrong."""
    cut = _BOILERPLATE.search(message)
    lines = [line.strip() for line in message[: cut.start() if cut else None].splitlines() if line.strip()]
    if not lines:
        return ""
    details = [line for line in lines[1:] if re.search(r"\berror:|^target:", line)]
    details = details or lines[1:2] * lines[0].endswith(":")
    return " ".join([lines[0], *details[:1]])[:2000]


def mask(text: str) -> str:
    """Hide what differs between two programs that fail alike: paths, names, numbers and shapes."""
    for pattern, replacement in _MASKS:
        text = pattern.sub(replacement, text)
    return text.strip()


def of_error(stage: str, errors: Sequence[Mapping[str, Any]]) -> str:
    """Wrappers quote the whole graph, so only the innermost cause counts."""
    cause = errors[-1]
    file, function, code = cause["frame"]
    said = mask(unquoted(headline(cause["message"]), cause["message"]))
    return _join(stage, cause["types"][0], _frame(file, function), said or code)


def of_tool(stage: str, ending: str, output: str) -> str:
    line, _, rest = from_error_line(output).partition("\n")
    return _join(stage, ending, mask(unquoted(line[:20_000], rest))[:2000])


def of_crash(ending: str, stage: str, log: str) -> str:
    frame = _TOP_FRAME.search(log)
    place = _frame(*frame.groups()) if frame else top_native_frame(log)
    return _join("crash", ending, stage, mask(unquoted(failed_check(log))) or place)


def failed_check(log: str) -> str:
    """The line of a dead process's output in which it said why, if any."""
    lines = _STACK.split(log, 1)[0].splitlines()[-60:]
    return next((line.strip()[:2000] for line in reversed(lines) if _FAILED_CHECK.search(line)), "")


def _frame(file: str, function: str) -> str:
    return function if _GENERATED.search(file) else f"{os.path.basename(file)}:{function}"


def _join(*parts: str) -> str:
    return " | ".join(filter(None, parts))
