"""`Workload`: a source with its calls, as a verb was given them."""

from __future__ import annotations

import contextlib
import copy as copying
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ..._engine.load import follow, is_module, load
from ..._formats.jax import is_jax_function
from ..._formats.reading import needs_export
from ..._graph.program import Program
from ..._runner.runner import Runner
from ..._support.cancel import Token
from ..._support.errors import IrrunError
from ..backend import Backend, compiler_of, for_format, takes_option, with_options
from ..devices import placed
from ..registry import backend as configured
from ..registry import default_for, resolve
from ..session import setup_of

if TYPE_CHECKING:
    from ..._formats.aten.snapshot import Snapshot
    from .model import Model


def check_inputs(args: Any, inputs: Any) -> None:
    if inputs is not None and (args is not None or not isinstance(inputs, list | tuple) or not inputs):
        raise IrrunError("inputs= is a list of several args, such as [(x,), (y,)], and takes the place of args.")


class Workload:
    """`options` are those of `load`, and `grad`. `model` is None unless the source is a PyTorch module or function.

    Without `copy` it shares the user's tensors, for a verb that keeps nothing once it returns. `backends` are the
    choices of those that will run it, which start to import while a PyTorch source is being read.
    """

    def __init__(
        self,
        source: Any,
        args: Any = None,
        inputs: Sequence[Any] | None = None,
        backward: bool | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        copy: bool = True,
        backends: Sequence[Any] = (),
    ) -> None:
        check_inputs(args, inputs)
        self._options = dict(options or {})
        self.backward, self._grad = backward, self._options.pop("grad", None)
        for name, value in (("backward", backward), ("grad", self._grad)):
            if not isinstance(value, bool | None):
                raise IrrunError(f"{name} is True or False, not {value!r}.")
        inspect.signature(load).bind(source, **self._options)
        self.has_inputs, self.source, self._copy = inputs is not None, source, copy
        self._calls = [args] if inputs is None else list(inputs)
        self._programs: dict[bool, list[Program]] = {}
        self.model: Model | None = None
        is_code = needs_export(source, self._calls[0], self._options.get("kwargs"))
        is_archive = isinstance(source, str | PurePath) and str(source).endswith(".pt2")
        for choice in backends if is_code or is_archive or is_module(source) else ():
            with contextlib.suppress(IrrunError):  # `backend` says what is wrong with it.
                chosen = for_format(configured(default_for("aten") if choice is None else choice), "aten")
                Runner(setup_of(chosen), Token()).start()
        if is_code:
            from .model import Model

            self.model = Model.of(source, self._calls, self._options, is_numbered=self.has_inputs)
            if copy and self.model is not None:
                self.model = self.model.detached(self.program.constants.values())

    @property
    def program(self) -> Program:
        """The graph of the first call."""
        return self.programs()[0]

    def programs(self, backward: bool = False) -> list[Program]:
        """A graph for each call, with its backward pass if that is asked for. Calls share one wherever they fit.

        The first use reads the user's own objects, so a verb makes it before it returns.
        """
        if (backward := backward or bool(self.backward)) not in self._programs:
            found: list[Program] = []
            for number in range(len(self._calls)):
                try:
                    found.append(self._loaded(number, found[-1] if found else None, backward))
                except IrrunError as error:
                    if not self.has_inputs:
                        raise
                    raise IrrunError(f"inputs[{number}]: {error}") from error
            self._programs[backward] = found
        return self._programs[backward]

    def with_model(self, snapshot: Snapshot) -> Workload:
        """The same calls of another model, which `snapshot` holds with them."""
        assert self.model is not None
        other = copying.copy(self)
        other.source, other.model, other._programs = None, replace(self.model, snapshot=snapshot), {}
        return other

    def own_model(self) -> Any:
        """The user's own module or function that the calls go to."""
        from ..._formats.aten.callables import bound_calls

        kwargs, entry = self._options.get("kwargs"), self._options.get("entry")
        return bound_calls(self.source, (), kwargs, entry, is_numbered=False)[0]

    def backend(self, choice: Any) -> Backend:
        """The backend for any way that `backend=` may be written, with the options of a `torch.compile` wrapper."""
        if self.model is None:
            chosen = resolve(choice, self.program)
        else:
            chosen = for_format(self.model.with_own_options(None if choice is None else configured(choice)), "aten")
            chosen = placed(chosen, self.model.device, self._graph_if_any)
        if self._grad is not None and "grad" not in chosen.options and takes_option(chosen, "grad"):
            chosen = with_options(chosen, grad=self._grad)
        if self.backward and chosen.options.get("grad") is False:
            raise IrrunError("backward=True needs gradients, which grad=False turns off.")
        return chosen

    def own_backend(self) -> Backend | None:
        """The one that the user has compiled the source with, if they have."""
        return self.backend(None) if self.model is not None and self.model.keywords else None

    def shown_on(self, choice: Any) -> list[Program]:
        """The graphs to show beside a backend's run: with the backward pass, if that has one."""
        programs = self.programs()
        if choice is not None and self.trains(self.backend(choice)):
            with contextlib.suppress(IrrunError):  # It may be that no output requires a gradient.
                return self.programs(backward=True)
        return programs

    def unfaithful(self, name: str, *, carries_state: bool) -> str:
        """A sentence if the graphs, which `name` has got right, do not give what real eager calls of the model do."""
        if self.model is None or self.model.snapshot is None or self.backward:
            return ""
        from .faithful import difference

        found = difference(self.model.snapshot, self.programs(), carries_state)
        return found and f"{name} agrees with the exported graph, but {found}"

    def trains(self, backend: Backend) -> bool:
        """Whether this backend is to run a backward pass through its own compile."""
        if self.model is None or not compiler_of(backend).trains or self.backward is False:
            return False
        return bool(self.backward or (backend.options.get("grad", self.model.grad) and self.model.is_training))

    def _graph_if_any(self) -> Program | None:
        with contextlib.suppress(IrrunError):
            return self.program
        return None

    def _loaded(self, number: int, earlier: Program | None, backward: bool) -> Program:
        """A model or a JAX function is traced again only if the earlier graph does not take the arguments."""
        options, args = self._options, self._calls[number]
        if earlier is not None:
            try:
                return load(earlier, args, kwargs=options.get("kwargs"), device=options.get("device", "cpu"))
            except IrrunError:
                if self.model is None and not is_jax_function(self.source, args, options.get("kwargs")):
                    raise
        if self.source is None and self.model is not None:
            return self.model.graph(number, backward=backward)
        if self.model is not None:
            options = {**options, "dynamic_shapes": None if backward else self.model.dynamic_shapes}
        return follow(self.source, args, **options, backward=backward, copy=self._copy)
