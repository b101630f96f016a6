"""Read a TFLite flatbuffer into programs, one for each signature."""

from __future__ import annotations

import struct
from dataclasses import replace
from pathlib import Path

from ..._graph.constant import Constants
from ..._graph.program import Program
from ..._support.errors import IrrunError
from ..source import Document
from .flat import Flat, schema
from .format import TfliteFormat
from .subgraphs import Subgraphs, entry_of


def read_binary(data: bytes, path: Path | None) -> Document:
    """Read a model. Only the values of constants are left for later, so that damage is found at once."""
    root, failure = schema().Model, f"Cannot load {path or 'the TFLite model'}"
    try:
        flat, model = Flat(data), root.GetRootAs(data)
        subgraphs = Subgraphs(flat, model)
        functions = [subgraphs.function(index) for index in range(len(subgraphs.names))]
        signatures = {
            flat.text(signature.SignatureKey()): entry_of(functions, signature.SubgraphIndex(), "subgraph")
            for signature in flat.tables(model.SignatureDefsLength(), model.SignatureDefs)
        }
        primary = entry_of(functions, 0, "subgraph")
    except IrrunError as error:
        raise IrrunError(f"{failure}: {error}.") from error
    except (ValueError, TypeError, IndexError, OverflowError, struct.error) as error:
        raise IrrunError(f"{failure}: it is a TFLite model that is cut short or damaged ({error}).") from error

    # LiteRT runs the first subgraph unless it is asked for a signature.
    entries = sorted(filter(None, signatures), key=lambda key: signatures[key] is not primary)
    if not entries or signatures[entries[0]] is not primary:
        entries = list(dict.fromkeys((primary.name, *entries)))
    named = {function.name: function for function in functions} | signatures
    format = TfliteFormat(data, functions, subgraphs.indices)

    def build(name: str) -> Program:
        entry = replace(named[name], name=name)
        used = (value.name for value in entry.captures)
        return Program(entry, Constants({each: subgraphs.constants[each] for each in used}), format)

    return Document(entries, list(filter(None, named)), build)
