"""The `%irrun` and `%%irrun` magics."""

from __future__ import annotations

import keyword
import os
import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import cell_magic, leading_empty_lines
from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from irrun import Backend, IrrunError
from irrun._errors import ParseError

from ._debugger import debug
from ._magic_line import USAGE, MagicLine, parse
from ._text import one_line

_PATH = re.compile(r"[~./][^()]*|[\w./\\:-]+\.(pt2?|pth|npz|onnx|onnxtxt|mlir|mlirbc|hlo|tflite|log|txt|md)")


def load_ipython_extension(shell: Any) -> None:
    """Register `%irrun` and `%%irrun`."""

    @no_var_expand  # Braces are Python's here.
    @needs_local_scope
    def irrun(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> None:
        """Open irrun's debugger: the graph, a stepper, a comparison with PyTorch, and the search for a culprit.

        Usage::

            %irrun SOURCE [ARG ...] [NAME=ARG ...] [options]

            %%irrun [ARG ...] [NAME=ARG ...] [options]
            StableHLO, HLO, ONNX, torch-mlir or other MLIR text

        SOURCE is a model or the path of a file. Each ARG is a Python expression; put one with spaces in brackets.

        Options::

            --backend NAME         The compiler to find a culprit in: inductor, onnxruntime, litert, or an
                                   expression that gives an irrun.backend(...) or a function. The search starts
                                   at once, in the background.
            --wait                 Search before the cell ends, so that the saved notebook holds the finding.
            -o NAME                Keep the debugger in the variable NAME.
            --inputs FILE          Take the arguments from an .npz file.
            --device DEVICE        Where the engine runs (cpu).
            --entry NAME           A method to use in place of forward, or a function of the IR.
            --dynamic-shapes EXPR  As for torch.export.
            --trusted              Open a .pt2 file even if that may run code in it.

        Examples::

            %irrun model x
            %irrun model x --backend litert
            %irrun net.encoder x[:1] mask=m --backend onnxruntime --wait -o found
            %irrun model.pt2 --inputs inputs.npz
            %irrun "my model.onnx" inputs.npz
        """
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
        if name is not None:
            shell.user_ns[name] = debugger
        display(debugger)

    shell.register_magic_function(irrun, "line_cell")
    if _keep_verbatim not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, _keep_verbatim)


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
        "kwargs": {key: _evaluate(text, names) for key, text in parsed.keywords.items()} or None,
        "wait": "--wait" in options,
        "trusted": "--trusted" in options,
    }
    if "--inputs" in options:
        if values:
            raise UsageError("Give the arguments on the line or with --inputs, not both.")
        arguments["args"] = _word_or_value(options["--inputs"], names, str | os.PathLike | dict | tuple)
    if "--backend" in options:
        arguments["backend"] = _backend(options["--backend"], names)
    if "--dynamic-shapes" in options:
        arguments["dynamic_shapes"] = _evaluate(options["--dynamic-shapes"], names)
    for option in ("device", "entry"):
        if f"--{option}" in options:
            arguments[option] = _word_or_value(options[f"--{option}"], names, str)
    return arguments


def _backend(word: str, names: dict[str, Any]) -> Any:
    """After `import onnxruntime`, the word still means the built-in backend."""
    value = names.get(word) if re.fullmatch(r"[\w-]+", word) else _evaluate(word, names)
    if isinstance(value, str | Backend) or callable(value):
        return value
    if re.fullmatch(r"[\w-]+", word):
        return word
    raise UsageError(
        f"--backend needs a name, an irrun.backend(...) or a function; {word} is a {type(value).__name__}."
    )


def _word_or_value(word: str, names: dict[str, Any], kinds: Any) -> Any:
    if word[0] in "'\"(":
        return _evaluate(word, names)
    return names[word] if isinstance(names.get(word), kinds) else word


def _file_or_value(word: str, names: dict[str, Any]) -> Any:
    if word not in names and not word.isidentifier() and os.path.isfile(os.path.expanduser(word)):
        return word
    try:
        return _evaluate(word, names)
    except UsageError:
        if _PATH.fullmatch(word) or os.path.isfile(word):  # The loader says what is wrong with it.
            return word
        raise


def _evaluate(text: str, names: dict[str, Any]) -> Any:
    try:
        return eval(text, names)
    except SyntaxError:
        raise UsageError(f"{text!r} is not a Python expression. Put one that has spaces in brackets.") from None
    except Exception as error:
        raise UsageError(f"Cannot evaluate {text}: {one_line(error)}") from None
