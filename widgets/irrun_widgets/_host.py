"""The one widget: it carries the state and the calls of a pane, and of all that the pane embeds."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any

import anywidget
import traitlets

from . import _bundle
from ._pane import Pane
from ._panes import kinds_within


class Host(anywidget.AnyWidget):
    """Each key of each pane is a key of the widget's state, `<pane id>/<key>`, so that only what changes is sent."""

    _root = traitlets.Unicode().tag(sync=True)
    _marker = traitlets.Unicode().tag(sync=True)  # The class of the static output, which a live view hides.

    def __init__(self, pane: Pane) -> None:
        self._pane = pane
        self._attached: dict[str, Pane] = {}
        kinds = kinds_within(pane.kind)
        self._esm, self._css = _bundle.script(kinds), _bundle.styles(kinds)
        super().__init__(_root=pane.id, _marker=f"irrun-static-{uuid.uuid4().hex}")
        self._attach(pane)
        self.on_msg(self._on_call)

    def _attach(self, pane: Pane) -> None:
        with pane.workspace.lock:
            for child in list(pane.children.values()):  # First, since its state names them.
                self._attach(child)
            self._attached[pane.id], pane.host = pane, self
            self.send_state([f"{pane.id}/{key}" for key in pane.state])

    def _detach(self, pane: Pane) -> None:
        self._attached.pop(pane.id, None)
        pane.host = None
        self.send_state([f"{pane.id}/{key}" for key in pane.state])  # As None, which frees the browser's copy.

    def get_state(self, key: str | Iterable[str] | None = None, drop_defaults: bool = False) -> dict[str, Any]:
        panes = dict(self._attached)
        if key is None:
            keys = [*self.keys, *(f"{pane.id}/{each}" for pane in panes.values() for each in pane.state)]
        else:
            keys = [key] if isinstance(key, str) else list(key)
        state = super().get_state([each for each in keys if "/" not in each], drop_defaults)
        for pane_id, slash, name in (each.partition("/") for each in keys):
            if slash:
                state[f"{pane_id}/{name}"] = panes[pane_id].state.get(name) if pane_id in panes else None
        return state

    def _on_call(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        def answer(result: Any = None, *, done: bool = False) -> None:
            buffers: list[bytes | memoryview] = []
            self.send({"reply": message.get("id"), "done": done, "result": _without_bytes(result, buffers)}, buffers)

        def run() -> None:
            try:
                answer(method(**message.get("args", {})), done=True)
            except Exception as error:  # A traceback from here would go to a log that nobody has open.
                workspace.report(error)
                answer()

        pane = self._attached.get(message.get("pane", ""))
        method: Any = getattr(pane, message.get("method", ""), None)
        if pane is None or not hasattr(method, "_calling"):
            return answer()
        workspace, calling = pane.workspace, method._calling
        if message.get("gesture") and workspace.error:
            workspace.report(None)
        if calling.lane is None:
            return run()
        future = workspace.submit(calling.lane, run, key=(pane.id, message["method"]) if calling.latest else None)
        future.add_done_callback(lambda future: answer() if future.cancelled() or future.exception() else None)


def _without_bytes(data: Any, buffers: list[bytes | memoryview]) -> Any:
    if isinstance(data, bytes | memoryview):
        buffers.append(data)
        return {"$buffer": len(buffers) - 1}
    if isinstance(data, dict):
        return {key: _without_bytes(value, buffers) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_without_bytes(item, buffers) for item in data]
    return data
