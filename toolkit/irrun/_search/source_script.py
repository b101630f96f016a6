"""`repro.py` for a culprit that is the user's own source: their model, their calls, and the compiler's lines."""

from __future__ import annotations

import ast
import contextlib
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._compilers.compiler import Step
from .._formats.aten.snapshot import Snapshot, with_original_names
from .._formats.aten.source import comment
from .._formats.hollow import Tensor
from .._guest import calls, settings
from .._guest.dynamic_shapes import spelled_out
from .._guest.modules import as_module, containers, is_object, with_keywords
from .._judge.eager import COUNT, GRADIENT, OUTPUT, copy_of
from .._judge.outcome import Outcome, wrong_in
from .._runner.standalone import NotStandalone, factory
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .._support.redact import without_directories
from . import literals
from .script import header, ordered
from .source import objects, scopes
from .source.quoting import quoted
from .values import SHORT, STAND_IN_SOURCE, stand_in_for, tells_nothing

TENSORS = "tensors.npz"
_MOST_COMPARED = 4
_PATH = re.compile(r"(model|inputs|kwargs)(\.[A-Za-z_]\w*|\[\d+\]|\['[\w .-]*'\])*", re.ASCII)
_MODULES = ("contextlib", "faulthandler", "numpy", "pathlib", "sys", "torch")  # Those that its own lines may use.
_OWN = ("make", "make_backend", "stand_in", "load", "blank", "eager", "run", "observed", "kept", "compare")

_LEAVES = "leaves = torch.utils._pytree.tree_leaves"

_COMPARE = """\
def kept(value):
    if isinstance(value, (numpy.ndarray, numpy.number, float, complex)):
        return torch.tensor(numpy.array(value))
    return value.detach().to_dense().to("cpu", copy=True) if torch.is_tensor(value) else value


def compare(what, expected, actual, rtol, atol):
    if torch.is_tensor(expected) and torch.is_tensor(actual):
        same = actual.shape == expected.shape{same_dtype}
        if same and (expected.is_floating_point() or expected.is_complex()):
            same = torch.allclose(actual.to(torch.cdouble), expected.to(torch.cdouble), rtol, atol, equal_nan=True)
        elif same:
            same = actual.tolist() == expected.tolist()
    else:
        first, second = (each.tolist() if torch.is_tensor(each) else each for each in (expected, actual))
        same = first == second
    if not same:
        torch.set_printoptions(precision=8, threshold=64)
        sys.exit(f"MISMATCH in {{what}}\\nexpected {{expected}}\\nactual {{actual}}")"""


@dataclass
class _Seen:
    """What eager calls show of the helpers that a script needs."""

    has_objects: bool = False  # Among the outputs, such as a cache.
    takes_objects: bool = False
    is_wrapped: bool = False  # Whether an exporter gets another module than the model.
    paths: dict[str, str] = field(default_factory=dict)  # An expression for each label that has a plain one.


@dataclass
class _Model:
    """The function `make`, and what it needs."""

    text: str = ""
    imports: set[str] = field(default_factory=set)
    renamed: dict[str, str] = field(default_factory=dict)
    reads_gradients: bool = False
    has_stand_ins: bool = False
    real: dict[str, np.ndarray] = field(default_factory=dict)  # By their members of the file.
    counts: dict[str, int] = field(default_factory=dict)


class SourceScript:
    """The script for a snapshot of `(model, calls, dynamic_shapes)` on which `steps` fail as `outcome` says.

    `wrong` has the call, label, rtol and atol of each wrong result. With `exports` the steps get a module, for which
    caches and the like are pytrees. `obstacle` says why it cannot run by itself, where it cannot.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        imports: str,
        steps: Sequence[Step],
        grad: bool,
        backward: bool,
        outcome: Outcome,
        wrong: Sequence[tuple[int, str, float, float]],
        timeout: float | None,
        backend_name: str,
        real_values: bool = False,
        exports: bool = False,
        backend: Callable[..., Any] | None = None,
    ) -> None:
        self._snapshot, self._imports, self._steps, self._outcome = snapshot, imports, steps, outcome
        self._grad, self._backward, self._exports = grad, backward, exports
        self._timeout, self._backend_name = timeout, backend_name
        self._wrong = list(wrong[:_MOST_COMPARED]) if outcome.stage == "mismatch" else []
        self.obstacle, self._backend, self._model, self._seen = "", "", _Model(), _Seen()
        try:
            if backend is not None:
                self._backend = _backend_maker(backend, backend_name)
            if self._wrong or exports or backward:
                self._seen = snapshot.call(_seen_in_eager, grad, backward, exports, self._wrong)
            self._is_direct = not self._wrong or self._wrong[0][1] in self._seen.paths
            self._model = self._written(real_values)
            if self._is_direct and backward and self._model.reads_gradients:  # It would see those that are left over.
                self._is_direct = False
                self._model = self._written(real_values)
        except (NotStandalone, IrrunError) as error:
            self.obstacle = without_directories(with_original_names(str(error))).rstrip(".")

    @property
    def files(self) -> list[str]:
        """Those that it reads."""
        return [TENSORS] if self._model.real else []

    @property
    def counts(self) -> dict[str, int]:
        """How many real values it has of each tensor."""
        return self._model.counts

    @property
    def names_directories(self) -> bool:
        """Whether the user's code has a path in it."""
        own = "\n".join([self._model.text, self._backend])
        return without_directories(own, keeps_relative=True) != own

    def write(self, folder: Path) -> None:
        if self.files:
            with replacing(folder / TENSORS) as file:
                np.savez(file, allow_pickle=False, **self._model.real)
        with replacing(folder / "repro.py") as file:
            file.write(self.text().encode(errors="backslashreplace"))

    def text(self) -> str:
        if self.obstacle:
            advice = f"This script cannot stand alone: {self.obstacle}."
            steps = [f"# {comment(line)}" for step in self._steps for line in step.code.splitlines()]
            return "\n".join([*self._header(), "#", *steps, f"raise SystemExit({advice!r})", ""])
        model, (imports, harness) = self._model, self._harness()
        makers = {"stand_in(": STAND_IN_SOURCE, f'load("{TENSORS}"': literals.TORCH.loader, "blank(": objects.BLANK}
        needed = [text for use, text in makers.items() if use in model.text]
        body = "\n\n\n".join(filter(None, [model.text, self._backend, *needed, *harness]))
        used = scopes.identifiers(ast.parse("\n".join([*needed, *harness])))
        lines = {*model.imports, *imports, "import torch"}
        lines.update(f"import {name}" for name in _MODULES if name in used)
        return "\n".join([*self._header(), *ordered(lines, self._imports), "", "", body, ""])

    def _header(self) -> list[str]:
        before = [f"Reads real values from {TENSORS}, which save() writes beside it."] * bool(self.files)
        after = ["Its weights and inputs are seeded stand-ins."] * self._model.has_stand_ins
        return header(self._outcome, self._backend_name, before, after=after)

    def _written(self, real_values: bool) -> _Model:
        imports, harness = self._harness()
        reserved = {*_OWN, *_MODULES, *scopes.assigned_in("\n".join([*imports, self._imports, *harness]))}
        names = {word for _, label, _, _ in self._wrong for word in re.findall(r"\w+", label)}
        return self._snapshot.call(_model_of, names, reserved, real_values)

    # The lines that run the model.

    def _harness(self) -> tuple[list[str], list[str]]:
        """Their imports, and their blocks."""
        blocks = [self._observer(), self._eager(), self._run()]
        if self._wrong:
            is_dtype = any(each.difference.kind == "dtype" for each in wrong_in(self._outcome))
            blocks.append(_COMPARE.format(same_dtype=" and actual.dtype == expected.dtype" * is_dtype))
        blocks = list(filter(None, blocks))
        used = sorted({name for block in blocks for name in scopes.outer_names(block)})
        imports, helpers = quoted(used, () if self._seen.has_objects else ("leaves",))
        if not self._seen.has_objects and "leaves" in scopes.identifiers(ast.parse("\n".join([*blocks, *helpers]))):
            helpers.append(_LEAVES)
        return imports, [*blocks, *helpers, "\n".join(self._main())]

    def _observer(self) -> str:
        """The function `observed`, which runs the backward pass and gives the results that were wrong."""
        labels = [label for _, label in self._compared()]
        if not self._is_direct:
            lines = [f"found = results(model, inputs, kwargs, outputs, {self._backward})"]
        else:
            lines = list(self._direct_results(labels))
        if labels:
            lines.append(f"return {{label: kept(found.get(label)) for label in {labels}}}")
        return _function("observed(model, inputs, kwargs, outputs)", lines) if labels or self._backward else ""

    def _direct_results(self, labels: list[str]) -> Iterator[str]:
        paths, tensors = self._seen.paths, "[each for each in flat if torch.is_tensor(each)]"
        if self._backward or any(label == COUNT or label.startswith(OUTPUT) for label in labels):
            yield "flat = numeric_leaves(outputs)"
        held = [f"{each.removeprefix(GRADIENT)!r}: {paths[each]}" for each in labels if each.startswith(GRADIENT)]
        if held:
            yield f"found = gradients({tensors}, {{{', '.join(held)}}})"
        else:
            yield from [f"backward({tensors})"] * self._backward + ["found = {}"] * bool(labels)
        for label in labels:
            if label == COUNT or label.startswith(OUTPUT):
                yield f"found[{label!r}] = {paths[label]}"
            elif not label.startswith(GRADIENT):
                yield f"with contextlib.suppress(LookupError, AttributeError):\n    found[{label!r}] = {paths[label]}"

    def _compared(self) -> list[tuple[int, str]]:
        """The wrong results, by their positions in `wrong`, under the labels that they have in the script."""
        labels = [(at, label) for at, (_, label, _, _) in enumerate(self._wrong)]
        if self._is_direct:
            return [(at, label) for at, label in labels if label in self._seen.paths]
        root = rf"^({GRADIENT}|len\()?(\w+)(?=$|[.\[)])"
        renamed = self._model.renamed
        return [(at, re.sub(root, lambda m: (m[1] or "") + renamed.get(m[2], m[2]), label)) for at, label in labels]

    def _eager(self) -> str:
        if not self._wrong:
            return ""
        loop = self._loop(["outputs = model(*inputs, **kwargs)", "yield observed(model, inputs, kwargs, outputs)"])
        if re.search(r"\.compile\(", self._model.text):
            loop = _block("with torch.compiler.set_stance('force_eager'):", [loop])
        return _function("eager()", ["model, calls, _ = make()", loop])

    def _run(self) -> str:
        """The function `run`, with the compiler's own lines."""
        stages = [step.stage for step in self._steps]
        start = stages.index("run") if "run" in stages else len(stages)
        first, each = ([step.code for step in steps] for steps in (self._steps[:start], self._steps[start:]))
        before, given = ["model, calls, dynamic_shapes = make()"], "model, inputs, kwargs"
        before += ["backend = make_backend()"] * bool(self._backend)
        assigned = scopes.assigned_in("\n".join([*first, *each]))
        if each and self._observer() and (self._seen.is_wrapped or assigned & {"model", "inputs", "kwargs"}):
            before, given = [*before, "original = model"], "original, *calls[number]"
        if self._seen.is_wrapped:
            before.append("model = with_keywords(as_module(model), calls[0][1] if dynamic_shapes else {})")
        if each:
            observing = f"observed({given}, outputs)"
            each += [f"yield {observing}"] if self._wrong else [observing] * self._backward
            lines = [self._loop([_block("if number == 0:", first), *each] if first else each)]
        else:
            lines = ["inputs, kwargs = calls[0]", "seed(0)", *first]
        if self._exports and (self._seen.has_objects or self._seen.takes_objects):
            lines = [_block("with containers(*calls[0], model):", lines)]
        return _function("run()", [*before, *lines])

    def _loop(self, lines: list[str]) -> str:
        return _block("for number, (inputs, kwargs) in enumerate(calls):", ["seed(number)", *lines])

    def _main(self) -> Iterator[str]:
        yield from (line.format(value) for line, value in self._snapshot.description["switches"].items())
        yield f"torch.set_grad_enabled({self._grad})"
        if self._outcome.stage == "timeout":
            yield f"faulthandler.dump_traceback_later({self._timeout or 0}, exit=True)"
        elif self._outcome.stage == "crash":
            yield "faulthandler.enable()"
        count = max((number for number, *_ in self._wrong), default=0) + 1
        runs = (
            [f"{name} = [each for _, each in zip(range({count}), {f}())]" for name, f in _RUNS]
            if self._wrong
            else ["run()"]
        )
        if autocast := self._snapshot.autocast:
            device = self._snapshot.description["autocast_device"]
            runs = [_block(f"with torch.autocast({device!r}, torch.{autocast}):", [line]) for line in runs]
        yield from runs
        kinds = {each.label: each.difference.kind for each in wrong_in(self._outcome)}
        for at, label in self._compared():
            number, original, rtol, atol = self._wrong[at]
            form = "{}[{}][{!r}]" + ".isfinite()" * (kinds.get(original) == "nan")
            pair = ", ".join(form.format(name, number, label) for name in ("expected", "actual"))
            yield f"compare({original!r}, {pair}, rtol={rtol:.3g}, atol={atol:.3g})"
        yield 'print("No failure: the bug is gone.")'


_RUNS = (("actual", "run"), ("expected", "eager"))


def _block(head: str, lines: Sequence[str]) -> str:
    return "\n".join([head, textwrap.indent("\n".join(lines), "    ")])


def _function(signature: str, lines: Sequence[str]) -> str:
    return _block(f"def {signature}:", lines)


def _backend_maker(function: Callable[..., Any], name: str) -> str:
    try:
        return factory("make_backend", function)
    except NotStandalone as error:
        raise NotStandalone(f"it needs the backend {name}, and {error}") from None


def _model_of(snapshot: Snapshot, names: set[str], reserved: set[str], real_values: bool) -> _Model:
    """Write a copy of the snapshot's model, with stand-ins or with real values."""
    made = _Model()
    count = 0

    def tensor_source(tensor: Tensor) -> str:
        nonlocal count
        if tells_nothing(tensor):
            return literals.tensor(tensor.array)
        count += 1
        if real_values:
            made.real[key := f"real_{count}"] = tensor.array.reshape(-1).view(np.uint8).copy()
            made.counts[tensor.name] = made.counts.get(tensor.name, 0) + tensor.array.size
            return literals.TORCH.loaded(TENSORS, key, tensor.array)
        stand_in, made.has_stand_ins = stand_in_for(tensor, count), True
        if stand_in.number is None and tensor.array.size > SHORT:
            return literals.TORCH.converted(stand_in.source, tensor.array.dtype)
        return literals.tensor(stand_in.array)

    with copy_of(snapshot, share=True) as (model, given, shapes):
        if shapes:
            inputs, kwargs = given[0]
            module = with_keywords(as_module(model), kwargs)
            with containers(inputs, kwargs, module), contextlib.suppress(ValueError, TypeError):
                shapes = spelled_out(module, inputs, kwargs, shapes)
        value, configs = (model, given, shapes), settings.changed_configs()
        try:
            written = objects.maker(value, configs, names=names, reserved=reserved, tensor_source=tensor_source)
        except NotStandalone as error:
            raise IrrunError(str(error)) from None
        except Exception as error:  # Looking into the user's objects runs their code.
            raise IrrunError(f"its model cannot be written out ({summarize(error)})") from error
    made.text, made.imports, made.renamed = written.text, written.imports, written.renamed
    made.reads_gradients = written.reads_gradients
    return made


def _seen_in_eager(
    snapshot: Snapshot, grad: bool, backward: bool, exports: bool, wrong: Sequence[tuple[int, str, float, float]]
) -> _Seen:
    seen = _Seen()
    with copy_of(snapshot, grad) as (model, given, shapes):
        seen.takes_objects = any(map(is_object, _pytree.tree_leaves(given)))
        if exports:
            seen.is_wrapped = with_keywords(as_module(model), given[0][1] if shapes else {}) is not model
        for number, (inputs, kwargs) in enumerate(given[: max((each[0] for each in wrong), default=0) + 1]):
            calls.seed(number)
            outputs = model(*inputs, **kwargs)
            seen.has_objects |= any(map(is_object, _pytree.tree_leaves(outputs)))
            found = calls.results(model, inputs, kwargs, outputs, backward) if wrong else {}
            scope = {"model": model, "inputs": inputs, "kwargs": kwargs}
            for label in (label for at, label, _, _ in wrong if at == number):
                if path := _path(label, found, scope):
                    seen.paths[label] = path
    return seen


def _path(label: str, found: dict[str, Any], scope: dict[str, Any]) -> str | None:
    """An expression for a result, where its label is as good as one."""
    if label == COUNT:
        return "len(flat)"
    if label.startswith(OUTPUT):
        return f"flat[{int(label.removeprefix(OUTPUT))}]"
    held = label.removeprefix(GRADIENT)
    path = re.sub(r"\.(\d+)\b", r"[\1]", held)
    if held in found and _PATH.fullmatch(path[4:-1] if path.startswith("len(") and path.endswith(")") else path):
        with contextlib.suppress(LookupError, AttributeError, TypeError, SyntaxError):
            value = eval(path, dict(scope))
            if value is found[held] or (not isinstance(value, torch.Tensor | np.ndarray) and value == found[held]):
                return path
    return None
