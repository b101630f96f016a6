"""Make a workspace of whatever `debug` is given: a source, or the result of another verb."""

from __future__ import annotations

from typing import Any

import irrun
from irrun import IrrunError
from irrun._compilers.backend import resolve
from irrun._formats.load import is_module, read
from irrun._judge.given import checked
from irrun._verbs.compare.overrides import Tolerances

from ._dumps import dumps_of, has_dumps
from ._search import BackgroundSearch
from ._workspace import Workspace

_COMPARING = ("reference", "rtol", "atol", "tolerances")
_RESULTS = ("Comparison", "Trace", "Culprit", "Diff", "FoundPass", "Triage")


def workspace_of(source: Any, args: Any, backend: Any, options: dict[str, Any]) -> Workspace:
    if isinstance(backend, str):
        backend = irrun.backend(backend)  # A misspelt name should not cost an export.
    overall, reference = checked(options.get("rtol"), options.get("atol")), options.get("reference")
    if isinstance(reference, str):
        reference = irrun.backend(reference)
    loading = {name: value for name, value in options.items() if name not in _COMPARING}
    # By name, since most of these classes load pandas.
    ours = [each.__name__ for each in type(source).__mro__ if each.__module__.startswith("irrun.")]
    if kind := next((name for name in ours if name in _RESULTS), None):
        given = {"args": args, "backend": backend, **options}
        if unused := [name for name, value in given.items() if value is not None and value is not False]:
            raise IrrunError(f"A {kind} is shown as it is, so {unused[0]} does not apply to it.")
        return _of_result(source, kind)
    if isinstance(source, list | tuple):
        return Workspace(None, backend, dumps_of(source))
    dumps = dumps_of(source) if loading.get("entry") is None and has_dumps(source) else None
    try:
        program = read(source, args, **loading)  # What `load` would say of a damaged text is shown in the view.
    except IrrunError:
        if dumps is None or args is not None:
            raise
        return Workspace(None, backend, dumps)  # Its dumps can be read one by one all the same.
    if backend is not None:
        # It raises if the backend does not take the program. The search goes by the same tolerance as the table.
        backend = resolve(backend, program)._with_tolerance(overall)
    Tolerances(program, overall, options.get("tolerances"))  # A mistake in them is for the cell to show.
    workspace = Workspace(program, backend, dumps)
    if is_module(reference):
        from irrun._verbs.compare.provenance import bind

        workspace.bound = bind(program, reference, None, None)  # It exports, which no background job may do.
    workspace.comparing = {"reference": reference, "overall": overall, "tolerances": options.get("tolerances")}
    return workspace


def _of_result(result: Any, kind: str) -> Workspace:
    if kind == "Culprit":
        workspace = Workspace(result._root.program, result.backend, result)
        workspace.service(BackgroundSearch).culprits = [result]
        workspace.publish("culprits", culprits=[result], shown="search")
        if workspace.blamed:
            workspace.suggest(workspace.blamed[0])
        return workspace
    if kind not in ("Comparison", "Trace"):
        return Workspace(result=result)
    if result.program is None:
        raise IrrunError("A saved trace holds values but no program to draw. Open the model that it was made from.")
    return Workspace(result.program, result=result)
