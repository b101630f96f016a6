"""The ops below StableHLO: linalg, tensor, scf, cf, affine, tosa and IREE's own.

Their custom forms are many and change between releases, but all are made of the same few kinds of clause:
`ins(%a : t)`, `low[0, %b]`, `permutation = [1, 0]`. So one grammar reads them, and each clause becomes an attribute
in which an `Operand` stands for a value. `operands` has those that are in no named clause. The generic form is put into
the same words.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..._graph.model import Operand
from . import common_syntax
from .common_syntax import REGION, attempt, ends
from .parser import Parser, Syntax
from .scanner import SUFFIX, SYMBOL, VALUE, WORD, unquote
from .tree import INFERRED, Argument, Attribute, Op, Spelled

DIALECTS = (
    *("linalg.", "tensor.", "scf.", "cf.", "affine.", "tosa.", "arith.", "math.", "complex."),
    *("util.", "flow.", "iree_linalg_ext.", "iree_tensor_ext.", "hal.tensor.", "hal.buffer_view.", "hal.fence."),
    "hal.devices.",
)
# These define symbols, end regions, or introduce values in ways of their own.
_OTHERS = re.compile(
    r".*\.(?:yield|return|condition|func|call|global|initializer|executable(?:\.export|_end)?|forall.*|parallel"
    r"|index_switch)|affine\.(?!apply|min|max|\w*linearize_index).*"
)
_MOSTLY_PLAIN = re.compile(r"(?:arith|math)\.(?!fpowi|is|\w+_extended).*|tensor\.(?:cast|from_elements)")
_ELEMENT = re.compile(r"^tensor<(?:[\d?*]+x)*|(?:,.*)?>$")

_LABEL = re.compile(rf"\^{SUFFIX}")
_BINDING = re.compile(rf"{VALUE.pattern}\s*+=(?![=>])")
_DECLARATION = re.compile(rf"\(\s*+(?:{VALUE.pattern}\s*+:|\)\s*+(?:\{{|->))")
_LITERAL = re.compile(r'[-\d"#]|(?:dense|dense_resource|sparse|affine_map|array)<|(?:true|false)\b')
_ENUMERATION = re.compile(r"<([\w, ]*+)>")
_FLAGS = ("disjoint", "nofold", "immutable", "is_sorted", "consume", "else", "do", "to", "step")
_RENAMED = {"by": "basis", "into": "basis", "entry_points": "symbol", "global": "symbol"}
_DYNAMIC = -(1 << 63)

# What an op's lists in brackets are, if they have no names. Otherwise their values are plain operands.
_SLICE = ("offsets", "sizes", "strides")
_LISTS = {
    "tensor.extract_slice": _SLICE,
    "tensor.insert_slice": _SLICE,
    "tensor.expand_shape": ("reassociation",),
    "tensor.collapse_shape": ("reassociation",),
    **dict.fromkeys(("flow.dispatch", "flow.dispatch.workgroups", "flow.dispatch.region"), ("workload",)),
}
# The groups of operands in the generic form. A digit is a plain group's place in the custom form, and `-` restates a
# shape. Without `operandSegmentSizes`, the last group has all that the others, with one each, leave.
_SEGMENTS = {
    "tensor.extract_slice": "0 offsets sizes strides",
    "tensor.insert_slice": "0 1 offsets sizes strides",
    "tensor.pad": "0 low high",
    "tensor.expand_shape": "0 output_shape",
    "linalg.pack": "0 1 padding_value inner_tiles",
    "linalg.unpack": "0 1 inner_tiles -",
    "tensor.pack": "0 1 padding_value inner_tiles",
    "tensor.unpack": "0 1 inner_tiles",
    "affine.linearize_index": "0 basis",
    "affine.delinearize_index": "0 basis",
    "iree_linalg_ext.arg_compare": "ins ins outs outs index_base",
    "iree_linalg_ext.map_load": "0",
    "iree_linalg_ext.map_store": "0",
    "flow.tensor.reshape": "0 - result_dims",
    "flow.tensor.bitcast": "0 - result_dims",
    "iree_tensor_ext.bitcast": "0 - result_dims",
    "flow.tensor.splat": "0 result_dims",
    "flow.tensor.empty": "result_dims",
    "flow.tensor.slice": "0 - 1 2 -",
    "flow.tensor.update": "1 - 2 0 -",
    "flow.tensor.load": "0 - 1",
    "flow.tensor.store": "0 1 - 2",
    "flow.dispatch": "workload 0 - result_dims",
    "flow.dispatch.workgroups": "workload 0 - result_dims",
    **{f"{each}.dispatch.tensor.load": "0 - offsets sizes strides" for each in ("flow", "iree_tensor_ext")},
    **{f"{each}.dispatch.tensor.store": "0 1 - offsets sizes strides" for each in ("flow", "iree_tensor_ext")},
}


def is_covered(name: str) -> bool:
    return name.startswith(DIALECTS) and not _OTHERS.fullmatch(name)


def syntax_of(name: str) -> Syntax | None:
    return _read if is_covered(name) else None


def _read(parser: Parser, op: Op) -> None:
    """Whatever does not fit is read loosely, as an unknown op is. An op with a region is tried only up to that."""
    if _MOSTLY_PLAIN.fullmatch(op.name) and common_syntax.is_plain(parser, op):
        return
    reader = _Reader(parser, op)
    if not attempt(parser, reader.header):
        op.uses, op.attrs = (), {}
        common_syntax.unknown(parser, op)
        return
    reader.rest()


class _Reader:
    def __init__(self, parser: Parser, op: Op) -> None:
        self.parser, self.op = parser, op
        self.uses: list[Any] = []
        op.uses, op.form = self.uses, "clauses"
        self.named: dict[str, Any] = {}
        self.plain: list[Operand] = []
        self.bound: list[Operand] = []  # What each argument of the first region starts as.
        self.lists = iter(_LISTS.get(op.name, ()))
        self.declared: list[Argument] = []
        self.types: dict[str, list[Spelled]] = {}  # By the clause, or by the token before them.
        self.dims: list[Operand] = []  # Those of the latest list of types.
        self.tied: list[int] = []

    def header(self) -> None:
        """Up to the first region, or else to the op's end."""
        while not (self.parser.sees(REGION) or ends(self.parser, ":" in self.types or "->" in self.types)):
            self._clause()

    def rest(self) -> None:
        parser, op = self.parser, self.op
        while parser.sees(REGION):
            parser.foreign_regions += 1
            parser.region(op, self.declared)
            parser.foreign_regions -= 1
            self.declared = []
            if op.name.startswith("flow.") and parser.eat_word("count"):  # Its types are those of the second region.
                self.declared = parser.enclosed("(", parser.argument)
                parser.expect("->")
                parser.types()
            self.header()
        found = {**self.named, "operands": tuple(self.plain), "bound": tuple(self.bound)}
        found["result_dims"] = tuple(self.dims) if op.results and op.name.startswith(("flow.", "iree_")) else ()
        found["tied_operands"] = tuple(self.tied) if max(self.tied, default=-1) >= 0 else ()
        kept = {name: each for name, each in found.items() if name in self.named or name == "operands" or each}
        op.attrs |= {name: Attribute(each, "") for name, each in kept.items()}
        op.result_types = self._result_types()
        if parser.done and "\n" not in parser.text[parser.end :] and op.regions:  # Its types may have lost their end.
            op.form = op.form if parser.text[parser.end - 1] in ">)" else "cut"
        if op.name == "hal.tensor.import" and "as" in self.types:
            op.attrs["target_encoding"] = Attribute(self.types["as"][0].text, "")

    def _clause(self) -> None:
        parser = self.parser
        if parser.at("%"):
            self.plain += self._value()
        elif parser.eat(",") or parser.eat("=>") or parser.eat("="):
            pass
        elif parser.at((":", "->")):
            self._typed()
        elif parser.at("{"):
            self.op.attrs |= parser.dictionary()
        elif parser.at("["):
            self._unnamed(self._list())
        elif parser.sees(_DECLARATION) and self.op.name in ("flow.dispatch.workgroups", "linalg.map", "linalg.reduce"):
            self.declared = parser.enclosed("(", parser.argument)
        elif parser.at("("):
            self.plain += self._group("")
        elif parser.at("<%"):
            parser.expect("<")
            self.plain += self._items(">", "")
        elif parser.at("<"):
            parser.balanced()
        elif parser.at("@"):
            start = parser.pos
            parser.symbol()
            self.named["symbol"] = symbol_path(parser.text[start : parser.end])
        elif found := parser.take(_LABEL):
            given = self._group("") if parser.at("(") else ()
            self.named["successors"] = (*self.named.get("successors", ()), (found[0], given))
        elif parser.sees(_LITERAL):
            self._literal()
        else:
            self._keyword(parser.need(WORD, "the rest of the op"))

    def _literal(self) -> None:
        """An attribute takes the type that follows it, which may be the op's too."""
        parser, start = self.parser, self.parser.pos
        self.op.attrs["value"] = parser.attribute()
        colon = max(start, parser.text.rfind(":", start, parser.end))
        if typed := common_syntax.TYPE_AT_END.match(parser.text, colon, parser.end):
            self.types[":"] = [parser.spelled(parser.text[typed.end() : parser.end])]

    def _keyword(self, word: str) -> None:
        parser, name = self.parser, _RENAMED.get(word, word)
        if word in _FLAGS:
            self.named[name] = True
        elif parser.at("=") and not parser.at("=>"):
            parser.expect("=")
            if word == "attrs":
                self.op.attrs |= parser.dictionary()
            else:
                self.named[name] = self._item()
        elif parser.at("["):
            self.named[name] = self._list()
        elif parser.at("(dense"):  # Where a constant's values are must be known.
            (self.op.attrs[name],) = parser.enclosed("(", parser.attribute)
        elif parser.at("("):
            items = self._group(word)
            is_one = len(items) == 1 and not isinstance(items[0], Operand) and name != "basis"
            self.named[name] = items[0] if is_one else items
        elif found := parser.take(_ENUMERATION):
            self.named[name] = found[1]
        elif word != "into":
            self.named[name] = True

    def _unnamed(self, items: tuple[Any, ...]) -> None:
        if name := next(self.lists, None):
            self.named[name] = items
        elif all(isinstance(each, Operand) for each in items):
            self.plain += items
        else:
            self.named["list"] = items

    def _operand(self) -> Operand:
        self.uses.append(self.parser.use())
        return Operand(len(self.uses) - 1)

    def _value(self) -> list[Operand]:
        """An operand; or nothing for `%argument = %value`, which is noted."""
        if not self.parser.sees(_BINDING):
            return [self._operand()]
        name, start = self.parser.use()
        self.parser.expect("=")
        self.declared.append(Argument(name, INFERRED, location=self.parser.location(), start=start))
        self.bound.append(self._operand())
        return []

    def _item(self) -> Any:
        parser = self.parser
        return self._operand() if parser.at("%") else self._list() if parser.at("[") else parser.attribute().value

    def _list(self) -> tuple[Any, ...]:
        self.parser.expect("[")
        return self.parser.nested(lambda: self._items("]", ""))

    def _group(self, name: str) -> tuple[Any, ...]:
        self.parser.expect("(")
        return self._items(")", name)

    def _items(self, closer: str, name: str) -> tuple[Any, ...]:
        """item,* (`:` type,+)? closer"""
        parser, items = self.parser, list[Any]()
        while not parser.eat(closer):
            if parser.eat(":"):
                self.types[name] = parser.separated(self._type)
            elif not (parser.eat(",") or parser.eat_word("for")):
                items += self._value() if parser.at("%") else [self._item()]
        return tuple(items)

    def _typed(self) -> None:
        """(`:` | `->`) types ((`->` | `to` | `into` | `as`) types)*"""
        parser, token = self.parser, ":" if self.parser.eat(":") else "->"
        if token == "->":
            parser.expect("->")
        while True:
            self.dims, self.tied = [], []
            self.types[token] = parser.enclosed("(", self._type) if parser.at("(") else parser.separated(self._type)
            if parser.eat_word("as"):
                self.types["as"] = self.types[token]
            elif parser.eat("->") or parser.eat_word("to") or parser.eat_word("into"):
                token = "->"
            else:
                return

    def _type(self) -> Spelled:
        """(value | value `as` type | type) (`{` value,+ `}`)?"""
        parser, tied, type = self.parser, -1, INFERRED
        if is_tied := parser.at("%"):
            self._operand()
            names = [self.uses[each.index].name for each in self.plain]
            tied = names.index(self.uses[-1].name) if self.uses[-1].name in names else -1
        if not is_tied or parser.eat_word("as"):
            type = parser.type()
        self.tied.append(tied)
        if parser.at("{%"):
            self.dims += parser.enclosed("{", self._operand)
        return type

    def _result_types(self) -> list[Spelled]:
        name, count, spelled = self.op.name, len(self.op.results), self.parser.spelled
        written = self.types.get("join") or self.types.get("->") or self.types.get(":") or self.types.get("outs") or []
        if name.endswith(("affine.apply", "affine.min", "affine.max", ".rank")) or "workgroup_count" in name:
            return [spelled("index")] * count
        if not written:
            return []
        if name == "flow.tensor.load":
            return [spelled(_ELEMENT.sub("", written[0].text))]
        if name in ("complex.abs", "complex.re", "complex.im", "complex.angle"):
            return [spelled(re.sub(r"complex<(\w+)>", r"\1", written[0].text))]
        if name.startswith(("math.is", "complex.eq", "complex.neq")):
            return [spelled(re.sub(r"(?:complex<\w+>|b?f\d\w*)(?=>?$)", "i1", written[0].text))]
        if name in ("math.fpowi", "arith.mulsi_extended", "arith.mului_extended"):
            return written[:1] * count
        return written[len(written) - count :] if len(written) >= count else []


def symbol_path(text: str) -> tuple[str, ...]:
    """The names in `@outer::@inner`."""
    return tuple(unquote(each[1:]) for each in SYMBOL.findall(text))


def as_clauses(op: Op, attrs: dict[str, Any], text: str) -> dict[str, Any]:
    """The attributes of an op in generic form, as its custom form gives them. `text` is the source."""
    attrs, found = dict(attrs), dict[str, list[Any]]()
    for name, group in _groups(op, attrs.pop("operandSegmentSizes", None)):
        found.setdefault(name, []).extend(group)
    for name in [each for each in attrs if each.startswith("static_") and isinstance(attrs[each], tuple)]:
        dynamic = iter(found.get(name.removeprefix("static_"), ()))
        found[name.removeprefix("static_")] = [next(dynamic, None) if x == _DYNAMIC else x for x in attrs.pop(name)]
    plain = [each for name in sorted(filter(str.isdigit, found)) for each in found[name]]
    for name in ("entry_points", "global"):
        if name in attrs and isinstance(span := op.attrs[name].spelling, slice):
            del attrs[name]
            attrs["symbol"] = symbol_path(text[span])
    if op.successors:
        groups = [found.get(str(at + len(op.successors) - 1), []) for at in range(len(op.successors))]
        attrs["successors"] = tuple(zip(op.successors, map(tuple, groups), strict=True))
        plain = plain[: len(op.successors) - 1]
    if op.name in ("scf.for", "scf.while", "tosa.while_loop", "tosa.cond_if"):
        kept = slice(1, 3) if op.name == "scf.for" else slice(int(op.name == "tosa.cond_if"))
        attrs["bound"], plain = (*plain[: kept.start or 0], *plain[kept.stop :]), plain[kept]
    named = {name: tuple(each) for name, each in found.items() if name[0].isalpha()}
    return {**attrs, **named, "operands": tuple(plain)}


def _groups(op: Op, sizes: Any) -> Iterator[tuple[str, list[Operand]]]:
    operands, names = list(map(Operand, range(len(op.operands)))), _SEGMENTS.get(op.name, "").split()
    if not names and op.name.startswith(("linalg.", "iree_linalg_ext.")) and op.results:
        names, sizes = ["ins", "outs"], (len(operands) - len(op.results), len(op.results))
    elif not names:
        names, sizes = (["0", "1", "2"], sizes) if op.name == "cf.cond_br" else (["0"], None)
    if not (isinstance(sizes, tuple) and all(isinstance(each, int) for each in sizes)):
        sizes = (*[1] * (len(names) - 1), len(operands))
    for name, size in zip(names, sizes, strict=False):
        yield name, operands[:size]
        operands = operands[size:]
