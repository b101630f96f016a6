"""The `%irrun` and `%%irrun` magics."""

from __future__ import annotations

import difflib
import keyword
import numbers
import os
import re
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import cell_magic, leading_empty_lines
from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from irrun import Backend, IrrunError
from irrun._frontend import ParseError, Word, is_word, one_line, read_words

from ._debugger import Debugger, debug
from ._view import cell_and_run

_PATH = re.compile(r"[~./][^()]*|[\w./\\:-]+\.(pt2|onnx|onnxtxt|mlir|mlirbc|hlo|tflite|log|txt|md)")
USAGE = "%irrun SOURCE [ARG ...] [NAME=ARG ...] [--backend NAME] [--wait] [-o NAME]"
_FLAGS = ("--wait", "--trusted", "--backward")
_INPUTS = ("--inputs", "-i", "--input", "--flagfile")
_OPTIONS = ("--backend", *_INPUTS, "--device", "--entry", "--reference", "--rtol", "--atol", "--dynamic-shapes", "-o")
_IREE_VALUE = re.compile(r"(?:\S*=)?&?(?:\d+x)+\w+=")
_PIECE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.""", re.DOTALL)
_KEYWORD = re.compile(r"([^\W\d]\w*)=(?!=)(.*)", re.DOTALL)


@dataclass
class MagicLine:
    """The source and the arguments are still text. A flag's value is empty."""

    positional: list[str] = field(default_factory=list)
    keywords: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


def parse(line: str) -> MagicLine:
    parsed, words = MagicLine(), iter(_words(line))
    for word in words:
        name, equals, value = word.partition("=")
        if word in _FLAGS:
            parsed.options[word] = ""
        elif name in _OPTIONS:
            value = value if equals else next(words, "")
            if not value or value.startswith("--") or value in _OPTIONS:
                raise UsageError(f"{name} needs a value.")
            if name in _INPUTS:
                parsed.inputs.append(value)
            else:
                _set_once(parsed.options, name, value)
        elif name in _FLAGS:
            raise UsageError(f"{name} takes no value.")
        elif word.startswith("--"):
            close = difflib.get_close_matches(name, _FLAGS + _OPTIONS, 1, 0.7)
            raise UsageError(f"There is no option {word}. " + (f"Did you mean {close[0]}?" if close else "See %irrun?"))
        elif keyword := _KEYWORD.fullmatch(word):
            _set_once(parsed.keywords, *keyword.groups())
        else:
            parsed.positional.append(word)
    return parsed


def _set_once(given: dict[str, str], name: str, value: str) -> None:
    if name in given:
        raise UsageError(f"{name} is given twice.")
    given[name] = value


def _words(line: str) -> list[str]:
    """Spaces and commas separate words, except inside brackets and quotes. Commas also stay in `2xf32=1,2`."""
    words, depth = [""], 0
    for piece in _PIECE.findall(line):
        if piece == "#" and not words[-1]:
            break
        if piece in ("'", '"'):
            raise UsageError(f"The quote in {words[-1]}{piece} is never closed.")
        depth += (piece in "([{") - (piece in ")]}")
        if depth <= 0 and (piece.isspace() or (piece == "," and not _IREE_VALUE.match(words[-1]))):
            words.append("")
        else:
            words[-1] += piece
    if depth > 0:
        raise UsageError(f"The bracket in {words[-1]} is never closed.")
    return [word for word in words if word]


def load_ipython_extension(shell: Any) -> None:
    """Register `%irrun` and `%%irrun`."""
    unnamed: list[tuple[str, str, Debugger]] = []

    @no_var_expand  # Braces are Python's here.
    @needs_local_scope
    def irrun(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> None:
        """Open irrun's debugger: the graph, a stepper, tensors, a comparison, and the search for a culprit.

        Usage::

            %irrun SOURCE [ARG ...] [NAME=ARG ...] [options]

            %%irrun [ARG ...] [NAME=ARG ...] [options]
            StableHLO, HLO, ONNX, torch-mlir or other MLIR text

        SOURCE is a model, the path of a file or a log of pass dumps, or what irrun.compare, run, find_culprits,
        work_around, rank_precision, diff, find_pass or triage gave. Each ARG is a file of inputs or a Python
        expression; put one with spaces in brackets. Without any, seeded inputs are generated.

        Options::

            --backend NAME         The compiler to compare and to find a culprit in: inductor, onnxruntime, litert,
                                   openvino, executorch, tvm, xla, iree, or an expression that gives an
                                   irrun.backend(...) or a function. Both start at once, in the background.
            --wait                 Finish them before the cell ends.
            -o NAME                Keep the debugger in the variable NAME. Without it, running the cell again
                                   closes the debugger that it opened before.
            --inputs FILE          Take arguments from an .npz, .npy, .pb, .safetensors or .pt file, Polygraphy's
                                   JSON or IREE's flags, or a value such as "2xf32=1 2". Repeat it for more, in
                                   order or as NAME=FILE. -i FILE, --input VALUE and --flagfile FILE are the same.
            --device DEVICE        Where the engine runs: cpu (the default), cuda or cuda:N.
            --entry NAME           A method to use in place of forward, or a function or pass of the IR.
            --reference NAME       What to compare with: another backend, or the module that the IR came from.
            --rtol X, --atol X     Tolerances for the comparison, in place of those that go by dtype.
            --dynamic-shapes EXPR  As for torch.export.
            --backward             Also the backward pass. On inductor a module that trains has it anyway.
            --trusted              Open a .pt2 file even if that may run code in it.

        Examples::

            %irrun model x
            %irrun model x --backend litert
            %irrun net.encoder x[:1] mask=m --backend onnxruntime --wait -o found
            %irrun model.pt2 --inputs inputs.npz
            %irrun "my model.onnx" inputs.npz
            %irrun irrun.diff(before, after)
        """
        _close_replaced(unnamed)
        parsed = parse(line)
        if cell is None and not parsed.positional:
            raise UsageError(f"Name a model or a file: {USAGE}")
        name = parsed.options.get("-o")
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"-o needs the name of a variable, not {name}.")
        try:
            debugger = debug(**_arguments(parsed, cell, {**shell.user_ns, **(local_ns or {})}))
        except ParseError as error:
            raise UsageError(str(error)) from None  # Its caret needs its lines.
        except IrrunError as error:
            raise UsageError(one_line(error)) from None
        if name is None:
            unnamed.append((*cell_and_run(), debugger))
        else:
            shell.user_ns[name] = debugger
        display(debugger)

    shell.register_magic_function(irrun, "line_cell")
    if _keep_verbatim not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, _keep_verbatim)


def _close_replaced(unnamed: list[tuple[str, str, Debugger]]) -> None:
    """Nobody can reach the debugger of a cell's earlier run, and a widget is never collected until it is closed."""
    here, now = cell_and_run()
    for cell, run, debugger in list(unnamed):
        if here and cell == here and run != now:
            unnamed.remove((cell, run, debugger))
            debugger.close()


def _keep_verbatim(lines: list[str]) -> list[str]:
    """Take a `%%irrun` cell before IPython tidies it, which would remove the `...` of an excerpt as a prompt."""
    cell = leading_empty_lines(lines)
    if not cell or cell[0].split()[:1] != ["%%irrun"]:
        return lines
    return cell_magic([cell[0].lstrip(), *cell[1:]])


def _arguments(parsed: MagicLine, cell: str | None, names: dict[str, Any]) -> dict[str, Any]:
    options = parsed.options
    if "backend" in parsed.keywords and "--backend" not in options and parsed.keywords["backend"] not in names:
        raise UsageError(f"backend= would be passed to the model. Write --backend {parsed.keywords['backend']}.")
    values = [_file_or_value(word, names) for word in parsed.positional]
    source = values.pop(0) if cell is None else cell
    # One argument means what `args` means everywhere, so a tuple is all the arguments.
    arguments = {
        "source": source,
        "args": values[0] if len(values) == 1 else tuple(values) or None,
        "kwargs": {key: _keyword(key, text, names) for key, text in parsed.keywords.items()} or None,
        "wait": "--wait" in options,
        "trusted": "--trusted" in options,
    }
    if parsed.inputs:
        if values:
            raise UsageError("Give the arguments on the line or with --inputs, not both.")
        given = [names[word] if word in names else _word_or_value(word, names, str) for word in parsed.inputs]
        given = [Word(each) if isinstance(each, str) else each for each in given]
        arguments["args"] = given[0] if len(given) == 1 else given
    for option in ("backend", "reference"):
        if f"--{option}" in options:
            arguments[option] = _backend(options[f"--{option}"], names, f"--{option}")
    for option in ("rtol", "atol"):
        if f"--{option}" in options:
            arguments[option] = _tolerance(options[f"--{option}"], names, f"--{option}")
    if "--backward" in options:
        arguments["backward"] = True
    if "--dynamic-shapes" in options:
        arguments["dynamic_shapes"] = _evaluate(options["--dynamic-shapes"], names)
    for option in ("device", "entry"):
        if f"--{option}" in options:
            arguments[option] = _word_or_value(options[f"--{option}"], names, str)
    return arguments


def _keyword(name: str, word: str, names: dict[str, Any]) -> Any:
    """A file is read, and a string in quotes stays a string."""
    value = _file_or_value(word, names)
    return read_words({name: Word(word)}, raw=False)[name] if value is word else value  # type: ignore[call-overload]


def _tolerance(word: str, names: dict[str, Any], option: str) -> float:
    value = _evaluate(word, names)
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise UsageError(f"{option} needs a number that is not negative, such as 1e-3; not {word}.")
    return float(value)


def _backend(word: str, names: dict[str, Any], option: str = "--backend") -> Any:
    """After `import onnxruntime`, the word still means the built-in backend."""
    value = names.get(word) if re.fullmatch(r"[\w-]+", word) else _evaluate(word, names)
    if isinstance(value, str | Backend) or callable(value):
        return value
    if re.fullmatch(r"[\w-]+", word):
        return word
    raise UsageError(f"{option} needs a name, an irrun.backend(...) or a function; {word} is a {type(value).__name__}.")


def _word_or_value(word: str, names: dict[str, Any], kinds: Any) -> Any:
    if word[0] in "'\"(":
        return _evaluate(word, names)
    return names[word] if isinstance(names.get(word), kinds) else word


def _file_or_value(word: str, names: dict[str, Any]) -> Any:
    if word not in names and not word.isidentifier() and os.path.exists(os.path.expanduser(word)):
        return word
    try:
        return _evaluate(word, names)
    except UsageError:
        if _PATH.fullmatch(word) or is_word(word) or os.path.exists(word):  # The loader says what is wrong with it.
            return word
        raise


def _evaluate(text: str, names: dict[str, Any]) -> Any:
    try:
        return eval(text, names)
    except SyntaxError:
        raise UsageError(f"{text!r} is not a Python expression. Put one that has spaces in brackets.") from None
    except Exception as error:
        raise UsageError(f"Cannot evaluate {text}: {one_line(error)}") from None
