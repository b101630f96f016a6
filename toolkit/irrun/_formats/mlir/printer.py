"""Ops of the tree as text: the user's own where the real parser would take it, else the generic form."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from ..._graph.constant import Constant
from . import elements, nodes
from .attributes import Resource
from .locations import ALIAS
from .module import Module
from .scanner import identifier, quote
from .tree import Attribute, Op, Patch
from .types import spell

# jaxlib does not register these dialects, and so takes their ops only in generic form.
_UNREGISTERED = ("check.", "interpreter.")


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
        spans = [*parser.locations, *(parser.definitions[alias] for alias in self._broken & set(parser.definitions))]
        patches += [Patch(span.start, span.stop, "") for span in spans if self._is_broken(span)]
        return self._spliced(0, len(self.text), patches)

    def own(self, op: Op, names: Mapping[int, str] | None = None, edits: Iterable[Patch] = ()) -> str:
        """The op's text without locations. `names` has new names for the uses at some offsets."""
        names, locations = names or {}, self.module.parser.locations
        patches = [*edits, *self._repairs(op, names)]
        for inner in op.walk():
            uses = (use for use in inner.operands if names.get(use.start, use.name) != use.name)
            patches += [Patch(use.start, use.start + len(use.name), names[use.start]) for use in uses]
        first, last = (bisect.bisect_left(locations, at, key=lambda span: span.start) for at in (op.start, op.end))
        patches += [Patch(span.start, span.stop, "") for span in locations[first:last]]
        return self._spliced(op.start, op.end, patches)

    def retyped(self, op: Op, types: Mapping[str, str]) -> Iterator[Patch]:
        """Other spellings for some types in the op's text, but not in its attributes."""
        if not types:
            return
        spans = [each.spelling for each in op.attrs.values() if isinstance(each.spelling, slice)]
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
                operands = [names.get(use.start, use.name) for use in op.operands]
                types = [type.text for type in op.operand_types], [type.text for type in op.result_types]
                yield Patch(op.start, op.end, self.generic(op, op.results, operands, types))
                continue
            for name, attribute in self._respelled(op).items():
                if isinstance(span := op.attrs[name].spelling, slice):
                    yield Patch(span.start, span.stop, self._spelling(attribute))

    def _respelled(self, op: Op) -> dict[str, Attribute]:
        """The attributes that are in an older syntax, or whose values are missing."""
        found = nodes.upgrades(op) if op.name.startswith(("stablehlo.", "chlo.")) else {}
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
    def _broken(self) -> set[str]:
        """The aliases of locations that are not defined, or are defined through one that is not."""
        parser, broken = self.module.parser, set[str]()
        located = {alias: span for alias, span in parser.definitions.items() if self._is_location(alias)}
        for span in (*located.values(), *parser.locations):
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

    def _spliced(self, start: int, end: int, patches: Iterable[Patch]) -> str:
        """A patch that lies inside another is part of that one already."""
        parts = []
        for patch in sorted(patches, key=lambda patch: (patch.start, -patch.end)):
            if patch.start >= start:
                parts += [self.text[start : patch.start], patch.text]
                start = patch.end
        return "".join([*parts, self.text[start:end]])
