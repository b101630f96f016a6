"""The Python half of a pane, and the one widget that carries it.

The other half is `_assets/<kind>.js`, whose interface `_assets/host.js` describes.

    class CountPane(Pane):                      # In `_panes/count.py`.
        kind, title = "count", "Count"

        def __init__(self, workspace):          # Cheap: every pane is made before the first picture is shown.
            super().__init__(workspace)
            self.follow("selected", lambda: self.push(position=workspace.position))

        @call(lane="count", latest=True)        # In JS: const { bytes } = await pane.call("tile", { row: 3 })
        def tile(self, row):
            return {"bytes": array[row].tobytes()}

Push what is small. Have the browser pull what is large or slow with a call, which it does only while the pane is seen.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import anywidget
import traitlets

from . import _bundle
from ._panes import kinds_within
from ._workspace import Workspace

_Method = TypeVar("_Method", bound=Callable[..., Any])
_numbers = itertools.count()


def call(*, lane: str | None = None, latest: bool = False) -> Callable[[_Method], _Method]:
    """Let the browser call a method, with keyword arguments. It returns JSON data, with `bytes` anywhere inside.

    Without a `lane` it runs on the kernel's thread, and must be quick. With `latest`, a call that is still waiting in
    the lane gives way to a newer one, and gives `undefined` in JS. An exception is shown as one line under the header,
    and gives `undefined` too. The workspace's lock is not held.
    """

    def mark(method: _Method) -> _Method:
        method._calling = lane, latest  # type: ignore[attr-defined]
        return method

    return mark


class Pane:
    """`state` is what the browser has. It is strict JSON: no NaN or infinity, and no integer beyond 2**53."""

    kind: ClassVar[str]
    title: ClassVar[str]  # On its tab.
    shows: ClassVar[tuple[str, ...]] = ("program",)  # A program, or kinds of subject such as "Diff".
    embeds: ClassVar[tuple[str, ...]] = ()  # The kinds that it may `embed`.

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.id = f"{self.kind}-{next(_numbers)}"
        self.state: dict[str, Any] = {}
        self.children: dict[str, Pane] = {}
        self.host: Host | None = None
        self._listeners: list[Callable[[], None]] = []

    @classmethod
    def fits(cls, workspace: Workspace) -> bool:
        """Whether the pane has anything to show."""
        return workspace.subject.kind in cls.shows or ("program" in cls.shows and workspace.has_program)

    @call()
    def select_op(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name)

    def follow(self, topics: str, listener: Callable[[], None]) -> None:
        """Call `listener` now, and whenever one of the workspace's `topics` changes, with its lock held."""
        with self.workspace.lock:
            self._listeners.append(listener)
            self.workspace.subscribe(topics, listener)
            listener()

    def push(self, **state: Any) -> None:
        """Send the keys whose values have changed, in one message, from any thread. Pass new objects, not edited ones.

        The key `badge` is a few characters shown on the pane's tab, and a true `busy` shows a spinner there. A true
        `absent` hides the tab.
        """
        with self.workspace.lock:
            changed = [key for key, value in state.items() if key not in self.state or self.state[key] != value]
            self.state = {**self.state, **state}
            if changed and self.host is not None:
                self.host.send_state([f"{self.id}/{key}" for key in changed])

    def embed(self, child: Pane) -> str:
        """Take in a pane, of this workspace or of its own. Push the id that this returns, for `pane.mount(id, el)`."""
        self.children[child.id] = child
        if self.host is not None:
            self.host._attach(child)
        return child.id

    def discard(self, child_id: str) -> None:
        """Close an embedded pane, and its workspace unless that is ours."""
        child = self.children.pop(child_id)
        if child.workspace is not self.workspace:
            child.workspace.close()
        child.close()

    def static_html(self, *, whole: bool = False) -> str:
        """The pane as it is now, without a kernel or a script; nothing if it is of no use so. It may take a moment.

        In a saved notebook, styles and inline SVG may be stripped: use `_static.image`, a plain `<table>`, and a few
        dozen rows. `whole` is for the shared file, which has room for everything and has the base and the pane's CSS.
        """
        return ""

    def close(self) -> None:
        """Extend it to let go of tensors, threads and workers."""
        for listener in self._listeners:
            self.workspace.unsubscribe(listener)
        for child_id in list(self.children):
            self.discard(child_id)
        if self.host is not None:
            self.host._detach(self)
        self._listeners, self.state = [], {}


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
        workspace, (lane, latest) = pane.workspace, method._calling
        if message.get("gesture") and workspace.error:
            workspace.report(None)
        if lane is None:
            return run()
        future = workspace.submit(lane, run, key=(pane.id, message["method"]) if latest else None)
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
