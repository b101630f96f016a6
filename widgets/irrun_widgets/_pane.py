"""The Python half of a pane. The other half is `_assets/<kind>.js`, whose interface `_assets/host.js` describes.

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
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._workspace import Workspace

if TYPE_CHECKING:
    from ._host import Host

_Method = TypeVar("_Method", bound=Callable[..., Any])
_numbers = itertools.count()


@dataclass(frozen=True)
class Calling:
    lane: str | None
    latest: bool


def call(*, lane: str | None = None, latest: bool = False) -> Callable[[_Method], _Method]:
    """Let the browser call a method, with keyword arguments. It returns JSON data, with `bytes` anywhere inside.

    Without a `lane` it runs on the kernel's thread, and must be quick. With `latest`, a call that is still waiting in
    the lane gives way to a newer one, and gives `undefined` in JS. An exception is shown as one line under the header,
    and gives `undefined` too. The workspace's lock is not held.
    """

    def mark(method: _Method) -> _Method:
        method._calling = Calling(lane, latest)  # type: ignore[attr-defined]
        return method

    return mark


class Pane:
    """`state` is what the browser has. It is strict JSON: no NaN or infinity, and no integer beyond 2**53."""

    kind: ClassVar[str]
    title: ClassVar[str]  # On its tab.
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
        """Whether the pane has anything to show. The panes of a Diff, a Triage and so on look at `workspace.result`."""
        return workspace.has_program

    def follow(self, topics: str, listener: Callable[[], None]) -> None:
        """Call `listener` now, and whenever one of the workspace's `topics` changes, with its lock held."""
        with self.workspace.lock:
            self._listeners.append(listener)
            self.workspace.subscribe(topics, listener)
            listener()

    def push(self, **state: Any) -> None:
        """Send the keys whose values have changed, in one message, from any thread. Pass new objects, not edited ones.

        The key `badge` is a few characters shown on the pane's tab, and a true `busy` shows a spinner there.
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
