"""Read what compilers print when they fail, and make a `Failure` of it.

The same bug must read the same in a model of a thousand ops and in one of a single op, so whatever a message quotes
of the program is left out.
"""

from __future__ import annotations

import os
import re

from .._judge.failure import Failure, Raised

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
        (r"(?<=\bConstant )\S+(?= is mutated)", "<name>"),  # torch.export: an attribute, or its name for a variable.
        # ONNX Runtime: the file, which only a large model has, and the names of nodes and values.
        (r"Load model from .*? failed:", ""),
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


def of_error(stage: str, cause: Raised, clues: tuple[str, ...] = (), reason: str = "") -> Failure:
    """`cause` is the innermost exception: those that wrap it quote the whole graph. A `reason` stands for its words."""
    said = mask(unquoted(reason or headline(cause.message), cause.message))
    identity = " | ".join(filter(None, (_frame(cause.file, cause.function), said or cause.code)))
    return Failure(stage, cause.types[0], identity, cause=cause, clues=clues)


def of_tool(stage: str, ending: str, output: str) -> Failure:
    line, _, rest = from_error_line(output).partition("\n")
    return Failure(stage, ending, mask(unquoted(line[:20_000], rest))[:2000])


def of_crash(ending: str, stage: str, log: str, status: int | None = None) -> Failure:
    frame = _TOP_FRAME.search(log)
    place = _frame(*frame.groups()) if frame else top_native_frame(log)
    return Failure("crash", ending, mask(unquoted(failed_check(log))) or place, during=stage, status=status)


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


def failed_check(log: str) -> str:
    """The line of a dead process's output in which it said why, if any."""
    lines = _STACK.split(log, 1)[0].splitlines()[-60:]
    return next((line.strip()[:2000] for line in reversed(lines) if _FAILED_CHECK.search(line)), "")


def _frame(file: str, function: str) -> str:
    return function if _GENERATED.search(file) else f"{os.path.basename(file)}:{function}"
