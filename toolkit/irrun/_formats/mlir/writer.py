"""Write a program as MLIR text. One that was cut down, or made from an excerpt, keeps the user's lines and names."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Function, Node, Value, native, original_name
from ..._graph.program import Program
from ..._graph.roles import own_captures
from ..._graph.types import TensorType
from ..._support.errors import IrrunError
from ..patching import Patch, applied
from ..source import Renamed
from . import builder, elements
from .branches import BRANCHES
from .builder import Body
from .linking import BUFFER_VIEW, is_writable
from .module import ALIAS, Definition, Module
from .repeats import uses_of
from .scanner import SYMBOL, identifier, quote, unquote
from .tensors import Resource
from .tree import UNKNOWN, Attribute, Op, Spelled
from .types import spell

_IN_HEADER = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
# They say that IREE has wrapped the function already, which it has to do again for the tensors of a cut.
_OF_THE_SIGNATURE = ("iree.abi.stub", "iree.reflection", "tied_operands")
_SHARDING = re.compile(r'sdy\.sharding = #sdy\.sharding<[^<>]*+>|mhlo\.sharding = "[^"]++"')
_DONATION = re.compile(r"tf\.aliasing_output = |jax\.buffer_donor = true")
_HOLDER = re.compile(r"!\w+\.(?:dispatch\.tensor<\w+:|ptr<)")  # A type that stands for the tensor inside it.
_RESOURCE = re.compile(r"dense_resource<([^<>]++)>")

# jaxlib does not register these dialects, and so takes their ops only in generic form.
_UNREGISTERED = ("check.", "interpreter.")


def write(program: Program, module: Module, types: Mapping[str, Spelled], *, stand_ins: bool = False) -> str:
    """The text of the program's entry, and of what that refers to."""
    return _Writer(program, Printer(module, stand_ins), types).file()


def in_long_form(program: Program, module: Module, types: Mapping[str, Spelled], node: Node) -> str:
    """The text of one of the program's nodes, with any body that its own text only implies."""
    return _Writer(program, Printer(module, False), types).node(
        replace(node, regions=tuple(map(replace, node.regions)))
    )


def whole_text(program: Program, module: Module, *, stand_ins: bool = False, with_others: bool = False) -> str | None:
    """All the text that the program was read from, where that can stand for it, or `with_others` of its entries."""
    body: Body = native(program.entry)
    if body.whole is not program.entry or body.is_region:
        return None
    only_declares = not (body.definition.op or program.entry.producers or program.entry.inputs)
    if only_declares or (program.format == "mlir" and not stand_ins):
        return module.source.text
    is_alone = [module.definitions[name] for name in module.entries] == [body.definition]
    if (is_alone or with_others) and not module.parser.cut_short and is_sound(program.entry):
        return Printer(module, stand_ins).whole()
    return None


def is_sound(function: Function) -> bool:
    """Whether its own text says all of it: it is as it was read, and has a header, its inputs and a return."""
    body: Body = native(function)
    op = body.definition.op
    is_complete = op is not None and op.form != "cut" and body.terminator is not None
    return is_complete and body.whole is function and len(function.inputs) == len(body.blocks[0].arguments)


class _Writer:
    def __init__(self, program: Program, printer: Printer, types: Mapping[str, Spelled]) -> None:
        self.program, self.printer, self.module, self.types = program, printer, printer.module, types
        self.home: Definition = native(program.entry).definition
        self.is_torch = program.format == "torch-mlir"
        self.names: dict[str, str] = {}  # Of the values that cannot keep their own.
        self.symbols: list[str] = []
        regions = (region for node in program.entry.walk() for region in node.regions)
        self.callees = {native(region).definition: region for region in regions if not native(region).is_region}

    def file(self) -> str:
        entry = self.program.entry
        if not is_writable(entry):
            raise IrrunError(
                "A dispatch or an initializer can be written only with its stores, and reading nothing else."
            )
        is_own = not native(entry).is_region and is_sound(entry)
        is_own = is_own and self.home.op is not None and self.home.op.get("sym_visibility") != "private"
        functions = [self._verbatim(self.home.op) if is_own and self.home.op else self._function(entry)]
        written = set() if native(entry).is_region else {self.home}
        for symbol in self.symbols:  # It grows meanwhile.
            definition = self.module.callee(self.home, symbol)
            if definition is not None and definition.op and definition not in written:
                written.add(definition)
                callee = self.callees.get(definition)
                if callee is None or is_sound(callee):
                    functions.append(self._verbatim(definition.op))
                else:
                    functions.append(self._function(callee))
        text = f"{self._module_header()} {{\n{_indented([*self._neighbours(functions), *functions])}}}\n"
        return self._aliases(text) + text + self._resources(text)

    def _module_header(self) -> str:
        parent = self.home.parent
        if parent is None or parent.name != "builtin.module":
            return "module"
        name = f" @{identifier(parent.get('sym_name'))}" if isinstance(parent.get("sym_name"), str) else ""
        return f"module{name}{self._attributes(parent)}"

    def _attributes(self, op: Op | None, without: Sequence[str] = ()) -> str:
        attrs = {name: each for name, each in op.attrs.items() if name not in (*_IN_HEADER, *without)} if op else {}
        return f" attributes {self.printer.dictionary(attrs)}" if attrs else ""

    def _neighbours(self, functions: Sequence[str]) -> list[str]:
        """Meshes and declarations, which any attribute may refer to, and the globals and executables that are used."""
        called = {each.op for each in self.callees}
        names = {op: op.get("sym_name") or next(iter(op.symbols), None) for op in self.module.beside(self.home)}
        initializers = [self._with_edits(op) for op in names if op.name == "util.initializer" and op in called]
        users = "\n".join([*functions, *initializers])
        needed = (
            op
            for op, name in names.items()
            if name and op.name != "util.initializer" and (not op.regions or f"@{identifier(str(name))}::" in users)
        )
        texts = {op: self._with_edits(op) for op in needed}
        users = "\n".join([self._module_header(), users, *(text for op, text in texts.items() if op.regions)])
        used = {unquote(each[1:]) for each in SYMBOL.findall(users)}
        is_kept = {
            op: op.name != "util.global" or names[op] in used or "!hal.device" in text for op, text in texts.items()
        }
        return [*(text for op, text in texts.items() if is_kept[op]), *initializers]

    def _with_edits(self, op: Op) -> str:
        """An executable or an initializer, with what has been changed in the functions that it holds."""
        held = [each for home, each in self.callees.items() if home.op and op.start <= home.op.start < op.end]
        edited = [each for each in held if native(each).whole is not each]
        if not all(_is_spliceable(each) and each.inputs == native(each).whole.inputs for each in edited):
            raise IrrunError(f"{op.name} can be written only with the arguments that it had.")
        return dedented(self.printer.own(op, edits=list(map(self._body, edited))))

    def _aliases(self, text: str) -> str:
        needed: list[str] = []
        definitions, source = self.module.parser.definitions, self.module.source.text
        wanted = set(self.printer.aliases_in(text)) if definitions else set()
        for alias, span in reversed(definitions.items()):
            if alias in wanted:
                needed.append(f"{source[span]}\n")
                wanted.update(self.printer.aliases_in(source[span]))
        return "".join(reversed(needed))

    def _resources(self, text: str) -> str:
        resources, source = self.module.parser.resources, self.module.source.text
        keys = dict.fromkeys(key.strip('" ') for key in _RESOURCE.findall(text))
        blobs = ",\n".join(f'      {identifier(key)}: "0x{source[resources[key]]}"' for key in keys if key in resources)
        return f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{blobs}\n    }}\n  }}\n#-}}\n" if blobs else ""

    def _function(self, function: Function) -> str:
        is_entry = function is self.program.entry
        nodes = [node for node in function.nodes if getattr(native(node), "form", "") != "cut"]
        lost = {value.name for node in function.nodes[len(nodes) :] for value in node.outputs}
        outputs = tuple(value for value in function.outputs if value.name not in lost)
        function = replace(function, nodes=tuple(nodes), outputs=outputs)
        captures = own_captures(function, lambda _, region: not native(region).is_region)
        self.names.update(_renamed([*function.inputs, *captures], nodes))
        op = native(function).definition.op
        is_util = op is not None and op.name == "util.func"
        lines = [self._constant(value, self.program.constants[value.name]) for value in captures]
        lines += [*map(self.node, nodes), self._return("util.return" if is_util else "return", outputs)]
        of_inputs, of_outputs = placements(function) if is_entry else ({}, {})
        results = ", ".join(f"{self._type(value)}{of_outputs.get(value, '')}" for value in outputs)
        arrow = f" -> {results if len(outputs) == 1 and not of_outputs else f'({results})'}" if outputs else ""
        visibility = "" if op is None or "sym_visibility" not in op.attrs else " public" if is_entry else " private"
        head = f"{'util' if is_util else 'func'}.func{visibility} @{identifier(function.name)}"
        attributes = self._attributes(op, _OF_THE_SIGNATURE)
        return f"{head}({self._arguments(function, of_inputs)}){arrow}{attributes} {{\n{_indented(lines)}}}"

    def node(self, node: Node) -> str:
        op: Op | None = native(node)
        if op is None or op.name in BRANCHES:
            raise IrrunError("A function of several blocks can be written only as it was read.")
        bodies = [region for region in node.regions if native(region).is_region]
        edited = [body for body in bodies if native(body).whole is not body]
        types = self._substitutions(node, op, edited)
        if types is not None and all(map(_is_spliceable, edited)):
            return self._in_own_words(node, op, edited, types)
        if op.form in ("loose", "clauses"):
            raise IrrunError(f"{node.describe()} cannot be written with other types: irrun lacks its generic form.")
        self.symbols += op.symbols
        results, operands = ([*map(self._name, values)] for values in (node.outputs, node.inputs))
        signature = [*map(self._type, node.inputs)], [*map(self._type, node.outputs)]
        return self.printer.generic(op, results, operands, signature, [*map(self._region, bodies)])

    def _substitutions(self, node: Node, op: Op, bodies: Sequence[Function]) -> dict[str, str] | None:
        """The new spelling for each type in the op's text. None where one type would have to become two."""
        if op.form == "implied" or (len(op.results) != len(node.outputs) and not builder.is_store(op)):
            return None
        pairs = [*self._as_written(node.inputs, op.operand_types), *self._as_written(node.outputs, op.result_types)]
        for body in bodies:
            terminator: Op | None = native(body).terminator
            pairs += self._as_written(body.inputs, None)
            pairs += self._as_written(body.outputs, terminator.operand_types if terminator else None)
        found: dict[str, str] = {}
        for old, value in pairs:
            new = old.text if old.type == value.type or old is UNKNOWN else self._type(value)
            if found.setdefault(old.text, new) != new:
                return None
        return {old: new for old, new in found.items() if old != new}

    def _as_written(self, values: Sequence[Value], types: Sequence[Spelled] | None) -> list[tuple[Spelled, Value]]:
        defined = [self.types.get(original_name(value.name), UNKNOWN) for value in values]
        given = types if types and len(types) == len(values) else defined
        return [(own if own is UNKNOWN else old, value) for own, old, value in zip(defined, given, values, strict=True)]

    def _in_own_words(self, node: Node, op: Op, edited: Sequence[Function], types: Mapping[str, str]) -> str:
        """The user's text, with other names and types in it, and other ops in its regions."""
        captured = {written_name(value.name): self._name(value) for value in node.reads if value.name}
        local = set(_defined_inside(op))  # An operand that was moved here may have had the same name as one of these.
        text = self.module.source.text
        every = (use for each in op.walk() for use in uses_of(text, each))
        names = {u.start: u.name if u.name.partition("#")[0] in local else captured.get(u.name, u.name) for u in every}
        introduced = {written_name(value.name) for body in node.regions for value in body.inputs}
        uses = uses_of(text, op)
        places = [
            (uses if len(uses) == len(node.inputs) else [u for u in uses if u.name not in introduced], node.inputs)
        ]
        places += [(uses_of(text, last), body.outputs) for body in edited if (last := native(body).terminator)]
        for written, values in places:
            if len(written) == len(values):
                names.update((use.start, self._name(v)) for use, v in zip(written, values, strict=True) if v.name)
        patches = [*self.printer.retyped(op, types), *map(self._body, edited)]
        if op.results and (results := [*map(self._name, node.outputs)]) != list(op.results):
            patches.append(Patch(op.start, text.index("=", op.start), f"{results_head(results)} "))
        rewritten = {each for body in edited for own in native(body).blocks[0].ops for each in own.walk()}
        self.symbols += [symbol for each in op.walk() if each not in rewritten for symbol in each.symbols]
        return dedented(self.printer.own(op, names, patches))

    def _body(self, region: Function) -> Patch:
        """Its nodes, in place of the ops that it had before its terminator."""
        text, ops, terminator = self.module.source.text, native(region).blocks[0].ops, native(region).terminator
        margin = "\n" + " " * (ops[0].start - text.rfind("\n", 0, ops[0].start) - 1)
        lines = [line for node in region.nodes for line in self.node(node).split("\n")] + [""] * bool(terminator)
        return Patch(ops[0].start, terminator.start if terminator else ops[-1].end, margin.join(lines))

    def _region(self, region: Function) -> str:
        terminator: Op | None = native(region).terminator
        lines = [*map(self.node, region.nodes)]
        if terminator is not None:
            types: Any = [*map(self._type, region.outputs)], ()
            lines.append(self.printer.generic(terminator, (), [*map(self._name, region.outputs)], types))
        label = f"^bb0({self._arguments(region, {})}):\n" if region.inputs else ""
        return f"{{\n{label}{_indented(lines)}}}"

    def _return(self, name: str, values: Sequence[Value]) -> str:
        names, types = ", ".join(map(self._name, values)), ", ".join(map(self._type, values))
        return f"{name} {names} : {types}" if values else name

    def _constant(self, value: Value, content: Any) -> str:
        name, type = self._name(value), self._type(value)
        if isinstance(content, bool | int | float) and self.is_torch:
            return f"{name} = torch.constant.{value.type} {elements.to_literal(np.array(content))}"
        if not isinstance(content, np.ndarray):
            raise IrrunError(f"{value.name} is {value.type}, which cannot be written as a constant.")
        literal, stored = elements.to_literal(content), TensorType(content.dtype.name, content.shape)
        dense = f"dense<{literal}> : {spell(stored, signed=type.startswith('!torch'))}"
        if type.startswith("!torch"):
            if self.home.op is not None and "torch.onnx_meta.opset_version" in self.home.op.attrs:
                return f'{name} = torch.operator "onnx.Constant"() {{torch.onnx.value = {dense}}} : () -> {type}'
            return f"{name} = torch.vtensor.literal({dense}) : {type}"
        if not type.startswith(("tensor", "!")):
            return f"{name} = arith.constant {literal}{f' : {type}' if type != 'i1' else ''}"
        if value.type != stored:  # Quantized.
            return f'{name} = "stablehlo.constant"() {{value = {dense}}} : () -> {type}'
        dialect = "stablehlo" if self.program.format == "stablehlo" and "xindex" not in type else "arith"
        return f"{name} = {dialect}.constant dense<{literal}> : {type}"

    def _arguments(self, function: Function, attributes: Mapping[Value, str]) -> str:
        return ", ".join(
            f"{self._name(each)}: {self._type(each)}{attributes.get(each, '')}" for each in function.inputs
        )

    def _name(self, value: Value) -> str:
        return self.names.get(value.name) or written_name(value.name)

    def _type(self, value: Value) -> str:
        written = self.types.get(original_name(value.name))
        if written is not None and written.type == value.type:
            return written.text
        if written is not None and written.text == BUFFER_VIEW:
            return written.text
        if written is not None and (holder := _HOLDER.match(written.text)):
            return f"{holder[0]}{spell(value.type)}>"
        is_torch = self.is_torch if written is None else self.module.parser.expand(written.text).startswith("!torch")
        return spell(value.type, torch=is_torch)

    def _verbatim(self, op: Op) -> str:
        self.symbols += [symbol for each in op.walk() for symbol in each.symbols]
        return dedented(self.printer.own(op))


def placements(function: Function) -> tuple[dict[Value, str], dict[Value, str]]:
    """The shardings and donations of the inputs, and of the outputs, that the function had as it was read."""
    body: Body = native(function)
    if body.is_region or body.whole is None or body.definition.op is None or not body.blocks:
        return {}, {}

    def kept(values: Sequence[Value], dictionaries: Iterable[str]) -> dict[Value, str]:
        found = {}
        for value, text in zip(values, dictionaries, strict=False):
            # The result that it was to be overwritten by may be gone, so XLA is left to choose one.
            if entries := _SHARDING.findall(text) + ["jax.buffer_donor = true"] * bool(_DONATION.search(text)):
                found[value] = f" {{{', '.join(entries)}}}"
        return found

    arguments = (each.attributes for each in body.blocks[0].arguments)
    return kept(body.whole.inputs, arguments), kept(body.whole.outputs, body.definition.op.result_attributes)


def _is_spliceable(region: Function) -> bool:
    blocks = native(region).blocks
    return len(blocks) == 1 and bool(blocks[0].ops) and all(op.form != "implied" for op in blocks[0].ops)


def dedented(text: str) -> str:
    first, newline, rest = text.partition("\n")
    return first + newline + textwrap.dedent(rest)


def _indented(items: Iterable[str]) -> str:
    lines: Iterator[str] = (line for item in items for line in item.split("\n"))
    return "".join(f"  {line}\n" if line else "\n" for line in lines)


def written_name(name: str) -> str:
    """A value's name as the text has it."""
    return name.written if isinstance(name, Renamed) else name[name.rfind("%") :].partition("~")[0]


def _renamed(given: Sequence[Value], nodes: Sequence[Node]) -> dict[str, str]:
    """The new names of those that cannot keep their own, among the results of `nodes` and the values `given` to them.

    One result of several cannot be an argument by its name, and no region may define a name that is in use around it.
    """
    inner = {
        name: position for position, node in enumerate(nodes) if native(node) for name in _defined_inside(native(node))
    }
    results = {_group(value) for node in nodes for value in node.outputs}
    taken = {*inner, *results, *(written_name(value.name) for value in given)}
    names: dict[str, str] = {}
    defined: set[str] = set()

    def fresh(name: str) -> str:
        name = re.sub(r"^%(?=\d)", "%v", name.replace("#", "_"))
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    for value in given:
        name = written_name(value.name)
        if "#" in name or name in inner or name in results or name in defined:
            names[value.name] = fresh(name)
        defined.add(names.get(value.name, name))
    for position, node in enumerate(nodes):
        for group in dict.fromkeys(map(_group, node.outputs)):
            if group in defined or inner.get(group, -1) > position:
                new = fresh(group)
                members = (value for value in node.outputs if _group(value) == group)
                names.update((value.name, new + written_name(value.name).removeprefix(group)) for value in members)
            defined.add(group)
    return names


def _group(value: Value) -> str:
    return written_name(value.name).partition("#")[0]


def _defined_inside(op: Op) -> Iterator[str]:
    """The names that its regions define."""
    for block in (block for each in op.walk() for region in each.regions for block in region):
        yield from (argument.name for argument in block.arguments if argument.type is not UNKNOWN)
        yield from (name.partition("#")[0] for each in block.ops for name in each.results)


def results_head(results: Sequence[str]) -> str:
    """What comes before an op's `=`."""
    groups = [(name, len(list(members))) for name, members in groupby(result.split("#")[0] for result in results)]
    return ", ".join(name if count == 1 else f"{name}:{count}" for name, count in groups)


class Printer:
    """Writes a module's ops. With `stand_ins`, missing constants get the values that a run gives them."""

    def __init__(self, module: Module, stand_ins: bool) -> None:
        self.module, self.text, self.stand_ins = module, module.source.text, stand_ins

    def whole(self) -> str:
        """All of the text, without the locations whose aliases it lacks."""
        parser = self.module.parser
        patches = [patch for block in self.module.blocks for op in block.ops for patch in self._repairs(op, {})]
        aliases = (parser.definitions[alias] for alias in self._broken & set(parser.definitions))
        spans = [*self._locations, *aliases] if self._broken else []
        patches += [Patch(span.start, span.stop, "") for span in spans if self._is_broken(span)]
        return applied(patches, self.text, 0, len(self.text))

    def own(self, op: Op, names: Mapping[int, str] | None = None, edits: Iterable[Patch] = ()) -> str:
        """The op's text without locations. `names` has new names for the uses at some offsets."""
        names = names or {}
        patches = [*edits, *self._repairs(op, names)]
        for inner in op.walk() if names else ():
            uses = (use for use in uses_of(self.text, inner) if names.get(use.start, use.name) != use.name)
            patches += [Patch(use.start, use.start + len(use.name), names[use.start]) for use in uses]
        patches += [Patch(start, end, "") for start, end in self.module.parser.locations_in(op.start, op.end)]
        return applied(patches, self.text, op.start, op.end)

    def retyped(self, op: Op, types: Mapping[str, str]) -> Iterator[Patch]:
        """Other spellings for some types in the op's text, but not in its attributes."""
        if not types:
            return
        attrs = (self.module.parser.again(op) if op.template else op).attrs
        spans = [each.spelling for each in attrs.values() if isinstance(each.spelling, slice)]
        pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, sorted(types, key=len)[::-1]))})(?![\w.])")
        for found in pattern.finditer(self.text, op.start, op.end):
            if not any(span.start <= found.start() < span.stop for span in spans):
                yield Patch(found.start(), found.end(), types[found[0]])

    def generic(
        self,
        op: Op,
        results: Sequence[str],
        operands: Sequence[str],
        types: tuple[Sequence[str], Sequence[str]],
        regions: Sequence[str] = (),
    ) -> str:
        head = results_head(results)
        bodies = f" ({', '.join(regions)})" if regions else ""
        attrs = self.dictionary({**op.attrs, **self._respelled(op)})
        gives = types[1][0] if len(types[1]) == 1 else f"({', '.join(types[1])})"
        call = f"{quote(op.name)}({', '.join(operands)}){bodies}{f' {attrs}' if attrs else ''}"
        return f"{f'{head} = ' if head else ''}{call} : ({', '.join(types[0])}) -> {gives}"

    def dictionary(self, attrs: Mapping[str, Attribute]) -> str:
        spellings = {identifier(name): self._spelling(attribute) for name, attribute in attrs.items()}
        items = [name if text == "unit" else f"{name} = {text}" for name, text in spellings.items()]
        return f"{{{', '.join(items)}}}" if items else ""

    def _spelling(self, attribute: Attribute) -> str:
        return attribute.spelling if isinstance(attribute.spelling, str) else self.text[attribute.spelling]

    def _repairs(self, outer: Op, names: Mapping[int, str]) -> Iterator[Patch]:
        is_stablehlo = self.module.format == "stablehlo"
        for op in outer.walk():
            if is_stablehlo and op.name.startswith(_UNREGISTERED) and op.form == "custom" and op.operand_types:
                operands = [names.get(use.start, use.name) for use in uses_of(self.text, op)]
                types = [type.text for type in op.operand_types], [type.text for type in op.result_types]
                yield Patch(op.start, op.end, self.generic(op, op.results, operands, types))
                continue
            for name, attribute in self._respelled(op).items():
                if isinstance(span := op.attrs[name].spelling, slice):
                    yield Patch(span.start, span.stop, self._spelling(attribute))

    def _respelled(self, op: Op) -> dict[str, Attribute]:
        """The attributes that are in an older syntax, or whose values are missing."""
        found = builder.upgrades(op) if op.name.startswith(("stablehlo.", "chlo.")) else {}
        for name, (value, span) in op.attrs.items():
            constant = value.constant(self.module.parser.resources) if isinstance(value, Resource) else value
            if isinstance(constant, Constant) and constant.missing and isinstance(span, slice):
                type = spell(constant.type, signed=self.text.find("si", span.stop - 6, span.stop) >= 0)
                if self.stand_ins:
                    found[name] = Attribute(constant, f"dense<{elements.to_literal(constant.array)}> : {type}")
                elif constant is value:
                    found[name] = Attribute(constant, f"dense_resource<__elided__> : {type}")
        return found

    @cached_property
    def _locations(self) -> list[slice]:
        return [slice(*span) for span in self.module.parser.locations_in(0, len(self.text))]

    @cached_property
    def _broken(self) -> set[str]:
        """The aliases of locations that are not defined, or are defined through one that is not."""
        parser, broken = self.module.parser, set[str]()
        located = {alias: span for alias, span in parser.definitions.items() if self._is_location(alias)}
        for span in (*located.values(), *self._locations):
            broken.update(alias for alias in self.aliases_in(self.text[span]) if alias not in parser.definitions)
        for alias, span in located.items():  # MLIR wants an alias defined before another one uses it.
            if not broken.isdisjoint(self.aliases_in(self.text[span])):
                broken.add(alias)
        return broken

    def _is_location(self, alias: str) -> bool:
        attribute = self.module.parser.aliases.get(alias)
        return attribute is not None and isinstance(attribute.value, str) and attribute.value.startswith("loc(")

    def _is_broken(self, span: slice) -> bool:
        return bool(self._broken) and not self._broken.isdisjoint(self.aliases_in(self.text[span]))

    @staticmethod
    def aliases_in(text: str) -> Iterator[str]:
        return (found[1] for found in ALIAS.finditer(text) if found.start(1) >= 0)
