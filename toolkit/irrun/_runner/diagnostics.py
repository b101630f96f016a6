"""What MLIR, XLA, ONNX Runtime and other tools print when they fail, without the program that they quote."""

from __future__ import annotations

import re

# The likeliest first.
_ERROR_LINES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^(?:\w+\.)*\w*(?:Error|Exception)\b.*(?=(?:\n(?!Traceback ).*)*+\Z)",  # The end of the last traceback.
        r"^.*?\berror(?:\[\w+\])?:",
        r"(?i)^(?!.*\bwarning\b).*?(?:\b(?:error|fatal|failed|panicked)\b|assert)",
        r"^.*\S.*(?=\s*+\Z)",
    )
]
_IS_DIAGNOSTIC = re.compile(r"\berror: ")
# Ops that stand for any other, which they name.
_GENERIC_OP = re.compile(r"torch\.operator|\.custom_call|\.composite")
_NAMED = re.compile(
    r'\b(?:name|call_target_name) = "([^"]*)"|(?:torch\.operator|composite) "([^"]*)"|custom_call @([\w.$]+)'
)

_NAME = r"(?:[^()\n]|\([^()\n]*\))*"
_QUOTATIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^[IWEF]\d{4} [\d:.]+ +\d+ ", ""),  # The date, time and thread of a log line.
        # MLIR: a location, the op in full, and symbols.
        (r"""(?:(?<=^)|(?<=\s))(?:\S+:\d+:\d+|<unknown>:0|loc\(.*?\)): (?=error: )""", ""),
        (r"""(?<=error: )(?:unknown|"[^"]*":\d+:\d+|"[^"]*"(?:\(.*?\))?|(?:callsite|fused)[(\[<].*?[)\]]): """, ""),
        (r""": (?:%[\w#:, %]+ = )?"\w+\.[\w.]+"\(.*""", ""),
        (r"""(?<!custom_call )@(?:"[^"]*"|[\w.$-]+)|\b[\w$.-]+_dispatch_\d+\w*""", "@"),
        (r"(?<=vtensor<)\*|, #stablehlo\.bounds<[^>]*>", ""),
        (r"affine_map<.*?\) -> \(.*?\)>", "affine_map"),
        # XLA: instructions and shapes.
        (r"%?[\w.-]+ = (?:\(.*?\)|\w+\[\S*) ([a-z][\w-]*)\(.*", r"\1"),
        (r'"[^"]*" (?=\(+\w+\[)', ""),
        (r"\b(pred|token|bf16|[sufc]\d+\w*)\[[\d,<=?]*\](?:\{[^{}]*\})?", r"\1 []"),
        (r"\b[a-z][\w-]*\.\d+\b(?:\.\w+)*", "<name>"),
        # ONNX Runtime: the names of nodes and values.
        (rf"\b([Nn]ode|[Ii]nput|[Oo]utput|parameter|arg|name|type) ?\((?!(?:tensor|seq)\(){_NAME}\)", r"\1 (<name>)"),
        (r"""\b([Nn]ode|[Oo]utput|[Ii]nitializer|arg)(:? ?)(['"]).*?\3""", r"\1\2<name>"),
        (r"\b(Node|Output):(?! )\S*", r"\1:<name>"),
        (r"""In Node, \("[^"]*", (\w+), .* , (?=Error)""", r"In Node \1, "),
        (r"(node name: ).*?(?=\): )", r"\1<name>"),
    )
]

# What MLIR's parser and its check of symbols say, before any pass has run.
_MALFORMED = re.compile(
    r"error: .*(?:custom op '[\w.]+' |use of undeclared SSA value|expects different type than prior uses"
    r"|redefinition of|does not reference a valid|using value defined outside the region|undefined symbol alias)"
)

_NATIVE_FRAME = re.compile(r"^ *#?\d+ +(?:\S+ +)?0x[0-9a-f]+ +(?!\(/)(\S.*)", re.MULTILINE)
_HANDLING = re.compile(r"^llvm::sys::|SignalHandler|^_*(?:GI_|pthread_kill|restore_rt|sigtramp|g?signal|raise|abort)")


def from_error_line(output: str) -> str:
    """A tool's output, from the line that says what went wrong."""
    patterns = _ERROR_LINES[0 if "Traceback (most recent call last)" in output else 1 :]
    found = next(filter(None, (pattern.search(output) for pattern in patterns)), None)
    return output[found.start() :].strip() if found else ""


def is_malformed(message: str) -> bool:
    """Whether the compiler could not even read the program."""
    return _MALFORMED.search(message.partition("\n")[0][:2000]) is not None


def unquoted(line: str, rest: str = "") -> str:
    """`rest` is what follows the line: the op that failed may be named only there."""
    named = _NAMED.search(f"{line}\n{rest}") if _IS_DIAGNOSTIC.search(line) and _GENERIC_OP.search(line) else None
    for pattern, replacement in _QUOTATIONS:
        line = pattern.sub(replacement, line)
    return f"{line} ({named[named.lastindex or 0]})" if named else line


def top_native_frame(output: str) -> str:
    """The function in which an LLVM tool died, if its stack dump has names."""
    frames = (match[1] for match in _NATIVE_FRAME.finditer(output.partition("Stack dump")[2]))
    frame = next((each for each in frames if not _HANDLING.search(each)), "")
    return re.split(r"[(<]| \+ \d| \S+:\d+:\d+", frame.replace("(anonymous namespace)::", ""))[0].strip()
