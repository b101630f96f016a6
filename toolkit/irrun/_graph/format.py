"""The questions that a program's format answers, so that no other code need know which format it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._support.errors import IrrunError
from .._support.files import replacing
from .data_files import DataFile
from .model import Node, Value

if TYPE_CHECKING:
    from .dataflow import Graph
    from .program import Program

_LONG_LINE = 1 << 16  # Bytes. Such a line is a weight.


class Located(NamedTuple):
    """A program's text, and the characters of it that each node was written as. `first_line` numbers it in its file."""

    text: str
    spans: Mapping[Node, range]
    first_line: int = 1

    @classmethod
    def of_lines(cls, lines: Iterable[tuple[str, Node | None]]) -> Located:
        """A text of lines with their nodes. A node that is given for several reaches over all between."""
        texts, spans, start = [], dict[Node, range](), 0
        for line, node in lines:
            texts.append(line)
            if node is not None:
                spans[node] = range(spans[node].start if node in spans else start, start + len(line))
            start += len(line) + 1
        return cls("\n".join(texts), spans)


Differences = Callable[[Mapping[str, Any], Mapping[str, Any]], Iterator[str]]  # A phrase for each field that differs.
BodyChanges = Callable[["Program", "Program"], Iterator[str]]  # A sentence for each change between two programs.


class TextPair(ABC):
    """What two files say beyond the graphs of their entries."""

    @abstractmethod
    def annotate(self, programs: Sequence[Program], graphs: Sequence[Graph]) -> None:
        """Add to the interpreted graphs of two programs from these files what their nodes lack."""

    @abstractmethod
    def changes(self, differences: Differences, compare: BodyChanges) -> Iterator[str]:
        """A sentence for each change to the rest of the files."""


class Format(ABC):
    """What a format can express, and how its programs are written. The defaults are those of a typed, textual IR.

    An instance belongs to one source, and holds whatever is needed to write any edit of it in the same words.
    """

    name: str
    title: str  # The name as people write it.
    suffix: str  # Of the file that `save` writes.
    second_suffix = ""  # Of a file that a saved culprit also has: one to read, or one for `load`.
    language = "text"  # Of `to_text`, as a Markdown code block names it.
    is_binary = False  # The file is no text.

    # The framework that runs these programs op by op, and so defines the right answer. Without one, the engine does.
    framework: str | None = None
    # Compilers take a live module, which `describe` specifies, and no file.
    is_module = False
    # Compilers see the strides of tensors, and which tensors share memory.
    has_strides = False
    # A result may be a view of an operand, which a later write then changes.
    has_views = False
    # The file declares the type of every value. Otherwise types are inferred, and a function takes its caller's.
    declares_types = True
    # Its integer types do not say whether they are signed.
    is_signless = False
    # Scales are part of types, and its runtime takes and gives such a tensor as its stored integers.
    runs_on_stored_integers = False
    # Its converters turn 64-bit integers into 32-bit ones by design.
    narrows = False
    # The inputs of every region are the last operands of its node. Otherwise each op has its own rule.
    regions_take_operands = False
    # Where the entry's last node gives a tuple, the node has that tuple's items as its outputs.
    spreads_result = False
    # The user chose the names of the inputs, or of the outputs, so that two programs can be matched by them.
    names_inputs = False
    names_outputs = False
    # A file has several functions that may be the entry, told apart by name. Otherwise it has one, under any name.
    names_entry = False
    # Nodes have no names of their own. Messages give their numbers, with which their names here end: `#3`.
    numbers_nodes = False
    # Another format that spells the same ops, with the same attributes.
    same_ops_as = ""
    # Its exporters switch a module to evaluation by themselves, so a file may not compute what a training one does.
    exports_for_inference = False

    # Writing.

    @abstractmethod
    def to_text(self, program: Program) -> str:
        """The program in the format's own text form."""

    @abstractmethod
    def to_svg(self, program: Program) -> str:
        """The program's graph, drawn."""

    def to_model(self, program: Program) -> Any:
        """The program as the format's users hold one in Python."""
        return self.to_text(program)

    def save(self, program: Program, path: Path) -> None:
        """Write the native file."""
        with replacing(path.expanduser()) as file:
            file.write(self.to_text(program).encode())

    def for_compiler(self, program: Program) -> bytes:
        """The native file's content, with stand-ins for missing constants.

        Where it `needs_data_files`, it names those by their content, and so serves only to tell programs apart.
        """
        return self.to_text(program).encode()

    def needs_data_files(self, program: Program) -> bool:
        """Whether every compiler must be given the large weights in files of their own."""
        return False

    def with_data_files(self, program: Program, *, prefers: bool) -> tuple[bytes, list[DataFile]] | None:
        """The native file and the data files that it names: if they are needed, or pay and the compiler `prefers`."""
        return None

    def pieces(self, program: Program) -> list[Any]:
        """`for_compiler` in pieces, of which each large weight is one. An array stands for its row-major bytes."""
        data = self.for_compiler(program)
        if self.is_binary:
            return [data]
        whole, found, done, start = memoryview(data), list[Any](), 0, 0
        while (end := data.find(b"\n", start)) >= 0:
            if end - start > _LONG_LINE:
                found += [whole[done:start], whole[start:end]]
                done = end
            start = end + 1
        return [*found, whole[done:]]

    def may_use_tf32(self, program: Program) -> bool:
        """Whether its framework, under the settings that it was loaded with, may round products to ten bits on CUDA."""
        return False

    def describe(self, program: Program) -> dict[str, Any]:
        """For `is_module`, the program as JSON data. `constants` lists, by `name`, the tensors that go with it."""
        raise IrrunError(f"A {self.name} program cannot be made into a module.")

    @abstractmethod
    def read_back(self, program: Program) -> Program:
        """The program as read again from what a compiler is given, so that its `problems` are those of the edits.

        Raises `IrrunError` if it cannot be written.
        """

    def locate(self, program: Program) -> Located | None:
        """The text to show of the program, with the place of each node. None if its text is not fit for reading."""
        return None

    def operand_names(self, node: Node) -> list[str] | None:
        """What the op's schema calls its operands, if the format has one. The last may stand for any number."""
        return None

    # Editing.

    def can_hold(self, value: Value, content: Any, *, constant: bool) -> bool:
        """Whether it can be written as a constant, or else as an input or output, with its type unchanged."""
        if isinstance(content, tuple):
            return all(self.can_hold(value, item, constant=constant) for item in content)
        return isinstance(content, np.ndarray) or (isinstance(content, list) and not constant)

    def copy_of(self, value: Value, name: str) -> Node | None:
        """A node whose result, called `name`, is a copy that later writes leave alone. None if it has no such op."""
        return None

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        """The program and its arguments with `new` in place of `old`, wherever an op allows a choice.

        Raises `IrrunError` where that is no valid program, or its values do not fit.
        """
        raise IrrunError(f"irrun cannot change the dtypes of a {self.name} program.")

    def with_sizes(self, node: Node, size: Callable[[int], int]) -> Node:
        """The node with `size` applied to each size that its attributes hold. The same object if none changes."""
        return node

    def spliced(self, program: Program, replacements: Mapping[str, Program]) -> Program:
        """`splicing.spliced`, with whatever the format needs to write nodes that were read from other sources."""
        from .splicing import spliced

        return spliced(program, replacements)

    def with_valid_regions(self, edited: Program, before: Program) -> Program | None:
        """An edit of the regions of `before`, made to follow the format's rules for regions. None if it cannot."""
        return edited

    # The source.

    @property
    def source_text(self) -> str:
        """The text that was read, if it was text."""
        return ""

    @property
    def data_files(self) -> list[str]:
        """The files that the source keeps its weights in, relative to its own folder."""
        return []

    def location_name(self, node: Node) -> str:
        """The name in the node's debug location, by which a compiler's messages may call it."""
        return ""

    def base_name(self, name: str) -> str:
        """A constant's name without what is added to it each time that the program is traced."""
        return name

    def entry_alone(self, program: Program) -> Program | None:
        """The entry with only what it refers to, or None if that is all that a compiler is given anyway."""
        return None

    def uncalled(self, program: Program) -> Iterator[Program]:
        """Each function of the source that nothing calls, as a program of its own, where that is possible."""
        return iter(())

    def other_entries(self, program: Program) -> list[str]:
        """The names of the source's other functions that a user may call, which no compiler is given with this one."""
        return []

    # Comparing.

    def with_real_ends(self, program: Program) -> Program:
        """The program taking and giving floats where it has quantized tensors, to be set beside a float one."""
        return program

    def file_facts(self, program: Program) -> dict[str, Any]:
        """What the source says beside the graph, such as its unused functions, without the names in them."""
        return {}

    def spelled_types(self, value: Value) -> list[str]:
        """The type of each tensor in a value with its layout, if the source gives layouts apart from types."""
        return []

    def text_pair(self, program: Program, other: Program) -> TextPair | None:
        """The texts of both programs, if they are in one language whose reader does not understand all of it."""
        return None

    def exported_from(self, node: Node) -> tuple[str, str | None] | None:
        """The op that an exporter made the node for, if it says; and a name for that call, if it gave one."""
        return None

    # Arguments.

    @abstractmethod
    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        """Seeded values for the entry function's inputs, valid where they are indices, axes or sizes."""

    @abstractmethod
    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """One value for each input of the entry function, from arguments as the format's users write them."""
