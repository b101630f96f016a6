"""What a line is, judged by how it starts. No pattern here takes more than linear time, however long the line."""

from __future__ import annotations

import re
from functools import lru_cache, reduce
from typing import Literal, NamedTuple

from .decode import STRING

Language = Literal["mlir", "hlo", "onnx"]
Kind = Literal["module", "function", "op", "alias"]

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d++)?"
_DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = "(?:TRACE|DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_STAMPS = (
    rf"(?:[^\t\n\"%]{{1,200}}+\t){{0,2}}{_DATE}:?",  # With GitHub's job and step.
    rf"\[(?:{_DATE}|{_TIME}|(?i:{_LEVEL})|rank\d++)\]:?",
    rf"{_TIME}(?= )",
    rf"[IWEFV](?:\d{{4}} {_TIME} ++\d++)? [^\s:]{{1,300}}+:\d++\]",  # glog and absl.
    rf"(?:- (?:[\w.]++ - )?)?{_LEVEL}(?::(?:{_DATE}:)?(?:[\w.]++:(?:\d++:)?)?| -|(?= ))",  # Python's logging.
    r"#\d++ \d++\.\d++(?=\s)",  # Docker.
)
_STAMP = re.compile(rf"[ \t]*+(?:{'|'.join(_STAMPS)})")
# A quotation mark, a line number or pytest's `E`. IR can start with some of these, so they need a precedent.
_MARGIN = re.compile(r"[ \t]*+(?:>|\d++(?:\t| *+[|:](?=\s)|(?=  | ?\n))|E(?=  | ?\n))")
_SPACE = re.compile(r"[ \t]*+")

_SYMBOL = rf"@(?:{STRING}|[\w$.-]++)"
_HLO_SHAPE = r"(?:\(\) |[( ]*+(?:pred|token|opaque|(?:[sufc]|bf)\d\w*+)\[)"
_ONNX_KEY = "(?:ir_version|opset_import|producer_name|producer_version|domain|model_version|doc_string)"
_MODULE = r"(?:builtin\.)?module(?: *+\{| ++@| ++attributes\b)"
_OP = r"[a-z_]\w*+(?:\.\w++)++"
_ONNX_INPUTS = r"\((?=\s*+[\w)])[^=<{'\n]*+(?:\n[^=<{'\n]*+){0,200}+(?<=[\s)])"
_PARENTHESES = reduce(
    lambda inner, _: rf'\((?:[\w#$.,-]++| |:(?! )|"(?!"")(?:[^"\\\n]++|\\[^"nr\n])*+"|{inner})*+\)', range(24), "(?!)"
)
_HLO_TABLE = r'(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+$|\d++ ["{]'
_OPENERS: tuple[tuple[Language, Kind, str], ...] = (
    ("hlo", "module", r"HloModule[ \t]++[^\s,]++[ \t]*+(?:,|$|//|ENTRY|%|\S++ \{)"),
    ("hlo", "function", rf"ENTRY[ \t]++%?[\w.-]++\s*+[({{]|%?[\w.-]++ \([^\n]*?\) -> {_HLO_SHAPE}"),
    ("hlo", "op", rf"(?:ROOT ++)?%?[\w.-]++ *+= *+{_HLO_SHAPE}|ROOT ++%?[\w.-]++ *+="),
    ("mlir", "module", rf'{_MODULE}|"(?:builtin\.)?module"\('),
    ("mlir", "alias", r"[#!][\w$.-]++ *+=|\{-#"),
    ("mlir", "function", rf'"\w++\.func"\(|(?:\w++\.)?func (?:\w++ )?{_SYMBOL}\s*+\(|\w++\.func [^\n]*?\(%'),
    ("mlir", "function", rf"{_OP} (?:public |private |mutable )*+{_SYMBOL}(?: *+[{{(:=<]| attributes| target|$)"),
    ("mlir", "op", r'%[\w$.-]++(?::\d++)?(?:, *+%[\w$.-]++(?::\d++)?)*+ *+=|"\w++\.[\w.]++"\(|\^\w++[(:]'),
    ("mlir", "op", rf"(?:{_OP}|return|call)(?: {_SYMBOL}\(| \w++,)? ?%[\w$.#-]++ ?[,:)\[]"),
    ("onnx", "module", rf"<[ \t]*+(?:\n[^\n]{{0,200}}?)?{_ONNX_KEY} *+:|ir_version: \d"),
    ("onnx", "module", r'\{\s{0,80}+"ir_?[vV]ersion":'),
    ("onnx", "function", rf"(?:{STRING}|[\w.-]++) *+(?:<[^<>\n]*+> *+)?{_ONNX_INPUTS}=>\s*+\("),
)
_OPENER = re.compile("|".join(f"({pattern})" for *_, pattern in _OPENERS), re.MULTILINE)
# What may follow a line of IR outside all brackets, though it could not stand first.
CONTINUATIONS = {
    "mlir": re.compile(
        r"[})]|\{[ \t]*+(?:$|%|[\w.]++ ?=)|\((?:[%{!]|tensor<)|-> |: ?[(!a-z]|(?:attributes|cond|do) ?\{"
        r"|(?:reducer|loc)\(|(?:\w++\.)?return\b(?: %|[ \t]*+$| loc)|%[\w$.#-]++|(?:ins|outs)\(|[a-z_]++ = [\[{#]",
        re.MULTILINE,
    ),
    "hlo": re.compile(
        rf"[}}),]|\{{[ \t]*+$|-> |{_HLO_TABLE}|\w++=[^\s=]|%?[\w.-]++[ \t]*+\{{|%[\w.-]++|[\w.-]++ \([\w.-]++: ",
        re.MULTILINE,
    ),
    "onnx": re.compile(r"[<{}#]|>[ \t]*+(?:$|\{)|=>|[a-z_]++(?:: [\"\d]| \{$)", re.MULTILINE),
}
# Those that are telling enough to count after a line of noise too.
RESUMPTIONS = {
    "mlir": re.compile(r"(?:func\.)?return[ \t]*+$", re.MULTILINE),
    "hlo": re.compile(rf"{_HLO_TABLE}|%?[\w.-]++ \{{[ \t]*+$", re.MULTILINE),
    "onnx": re.compile(r">[ \t]*+$", re.MULTILINE),
}
# IR that starts inside a line: after a quote in a script, or after a label in a log.
EMBEDDED = re.compile(
    rf"""(?:["'`(]|[:\]] )[ \t]*+(?=HloModule |ENTRY |{_MODULE}|"builtin\.module"|func\.func |#loc|< ?ir_version)"""
    r"""|(?:\"\"\"|'''|```)[ \t]*+(?=[%<#])"""
)
ESCAPED = re.compile(r"\{ ?(?:\\r)?\\n")
LITERAL = re.compile(r"""(["'])(?=(?:\\n| )*+(?:[#<%]|//|module|HloModule|ENTRY|func\.|\\?"\w++\.\w++\\?"\())""")

SPLIT = re.compile(r"// -----[ \t]*+$", re.MULTILINE)
COMMENT = re.compile(r"//|/\*[^*\n]*+\*/[ \t]*+$|$", re.MULTILINE)  # Or a blank line.
# A fence, the end of a string in a script, or a shell's prompt.
BORDER = re.compile(r"""```|~~~|\"\"\"|'''|\)\w*+"[;,)\s]|(?:\([\w.-]++\) )?(?:\$ |[\w.-]++@[\w.-]++[: ]|PS \w:)""")
ELLIPSIS = re.compile(
    r"(?:[\[(<]? ?(?:\.{3,}+|…|⋮)[^\n%={}]{0,80}+|[\[(<][\w ]{0,30}?(?:snip|truncated|omitted)[\w ]{0,30}+[\])>])$",
    re.MULTILINE,
)
DIAGNOSTIC = re.compile(
    r'(?:[^"%\n]{0,400}?:\d++: |loc\([^\n]{0,2000}?\): |[\w-]++: )?(?:(?i:error|warning|note|remark)|\w+Warning): '
)
CURRENT_OPERATION = re.compile(r"see current operation: ?")
CARET = re.compile(r"[ \t|~]*+\^[~^]*+(?:[ \t][^\n%]*+)?$", re.MULTILINE)

# Runs of lines that are surely IR, and need no look at each.
_OP_LINE = r"[ \t]*+(?:%|ROOT |[\w.-]++(?: = |: \"0x))[^\n]*+\n"
OP_LINES = re.compile(rf"(?:{_OP_LINE})++")
LOCATION_LINES = re.compile(rf"(?:#[\w$.-]++ = loc{_PARENTHESES}\n)++")
ALIAS_NAMES = re.compile(r"\n(#[\w$.-]++)")
_COMPUTATION = rf"""%?[A-Za-z_][\w.-]*+(?: \([^\n"'`]*+(?<= \{{)| \{{)\n(?:{_OP_LINE})++\}}"""
_ROW = r'\d++ (?:"[^"\n\\]*+"|\{[\w =]*+\})'
COMPUTATIONS = re.compile(rf"(?:\n{{0,3}}+(?:{_COMPUTATION}|{_ROW})\n)++")

_COMMENTS = {"mlir": r"//[^\n]*+", "hlo": r"//[^\n]*+|/\*[^*\n]*+", "onnx": r"#[^\n]*+"}
_NOT_CODE = {language: re.compile(f"{STRING}|{comment}") for language, comment in _COMMENTS.items()}
_CODE = {
    language: re.compile(rf"""(?:[^"'`/#)]++|(?!\"\"\"){STRING}|{comment}|[/#]|\)(?!\w*+"(?:[;,)]|\s*+\Z)))*+""")
    for language, comment in _COMMENTS.items()
}


class Line(NamedTuple):
    """Offsets into the text: the line, the end of its prefixes, and its first character after those.

    `stamp` is the form of its log prefixes, and `margins` the number of its other ones.
    """

    start: int
    kept: int
    first: int
    end: int
    stamp: str = ""
    margins: int = 0

    @property
    def indent(self) -> int:
        return self.first - self.start


def line_at(text: str, start: int, stop: int, most_margins: int = 4) -> Line:
    end = text.find("\n", start, stop) + 1 or stop
    kept, stamp, margins = start, "", 0
    while len(stamp) < 400:
        if match := _STAMP.match(text, kept, end):
            stamp += re.sub(r"[\d\s]+", "", match[0])
        elif margins < most_margins and (match := _MARGIN.match(text, kept, end)):
            margins += 1
        else:
            break
        kept = match.end()
    return Line(start, kept, _end(_SPACE, text, kept, end), end, stamp, margins)


def opener(text: str, first: int, stop: int) -> tuple[Language, Kind] | None:
    """What starts at `first`, if it is something that IR can begin with."""
    match = _OPENER.match(text, first, stop)
    return _OPENERS[match.lastindex - 1][:2] if match and match.lastindex else None


def depth_change(text: str, start: int, end: int, language: Language) -> int:
    """How many more braces and parentheses are opened than closed, outside strings and comments."""
    code = text[start:end]
    if '"' in code or ("#" if language == "onnx" else "/") in code:
        code = _NOT_CODE[language].sub("", code)
    return code.count("{") + code.count("(") - code.count("}") - code.count(")")


@lru_cache(maxsize=256)
def nested_lines(indent: int, with_functions: bool) -> re.Pattern[str]:
    """A run of MLIR's lines: ops with results, and others that are indented further and have nothing odd in them."""
    start = rf"""\^bb|\}}|"\w++\.[\w.]++"\(|{_OP}[ (\n]|return[ \n]|call @|cond \{{|reducer\("""
    never = '"?builtin\\.module' if with_functions else rf'"?(?:builtin\.module|\w++\.func)|{_OP} (?:[a-z]++ )*+@'
    rest = r"""(?![^"%\n]*?:\d++: )(?:[^"'`\n]++|"(?:[^"\\\n]++|\\.)++"(?!"))*+\n"""
    return re.compile(rf"(?:{_OP_LINE}| {{{indent + 1},}}+(?={start})(?!{never}){rest})++")


def code_end(text: str, start: int, end: int, language: Language) -> int:
    """The place of the first quote that is not the IR's own, or else `end`."""
    return _end(_CODE[language], text, start, end)


def _end(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    match = pattern.match(text, start, end)
    return match.end() if match else start
