"""What the panes of one debugger share. Plain Python: panes read it, ask it for changes, and subscribe to them.

Threads. Cells, clicks and background work each come on their own. `lock` guards the attributes, and is held while
listeners run, so a listener is quick and never waits: it pushes a little state, or hands the work to `submit`. Slow
work holds no workspace lock, and nor does `wait`. Whoever has a lock of their own takes it before this one, never
inside it. Any word names a lane: the stepper's is "engine", and the comparison's "judge".

Topics, for `subscribe`:

    selected     `selected` has changed. It is announced at once, before the engine has got there
    stop         `stop` has changed: the engine has caught up with `selected`, moved, or had a value edited
    inspected    `inspected` has changed
    comparison   `evidence`, `seconds` or `judging` has changed
    verdicts     the verdicts of `evidence` have changed
    culprits     `culprits` has changed, or one of them has been explained
    breakpoints  `breakpoints` has changed
    search       the `BackgroundSearch` service has news
    work-around  `work_around` has changed
    shown        `shown` names a pane to bring to the front
    error        `error` has changed
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from irrun import IrrunError
from irrun._frontend import Evidence, Inspected, Stop, Subject, WorkAroundState, draw, one_line

from ._lanes import Lanes

if TYPE_CHECKING:
    from irrun import Culprit, Node, Program


_Service = TypeVar("_Service")


class Workspace(Lanes):
    """The `subject`, and all that is known and chosen of it. Ops go by name, and in the browser by position."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject = subject
        subject.import_libraries()
        self.nodes, self.positions = subject.nodes, subject.positions
        self.lock = threading.RLock()
        self.closed = False

        self.selected: str | None = self.nodes[0].name if self.nodes else None  # None is the end of the program.
        self.touched = False  # Once the user has chosen an op, a finding that comes later does not move the cursor.
        self.stop: Stop | None = None  # None while the engine is on its way to `selected`.
        self.inspected = Inspected()
        self.breakpoints: frozenset[str] = frozenset()  # The ops that have one. Other kinds are the stepper's own.

        self.judging = ""  # What is under way, such as "Comparing with eager PyTorch…".
        self.evidence = Evidence()
        self.seconds: Mapping[str, float] = {}  # Each op's time on the engine. `Judge.measure` asks for them.
        self.culprits: Sequence[Culprit] = [subject.result] if subject.kind == "Culprit" else []
        self.work_around = WorkAroundState(subject.result if subject.kind == "WorkAround" else None)

        self.shown = "search" if self.culprits else ""
        self.error = ""
        self._listeners: dict[str, list[Callable[[], None]]] = {}
        self._services: dict[Any, Any] = {}
        if blamed := self.blamed:
            self.selected = blamed[0]

    @property
    def has_program(self) -> bool:
        return self.subject.program is not None

    @property
    def program(self) -> Program:
        return self.require_program()

    def require_program(self) -> Program:
        if self.subject.program is None:
            raise IrrunError("The debugger is closed." if self.closed else "This view is not of a single program.")
        return self.subject.program

    @property
    def position(self) -> int | None:
        return None if self.selected is None else self.positions[self.selected]

    @property
    def node(self) -> Node | None:
        return None if self.selected is None else self.nodes[self.positions[self.selected]]

    @property
    def blamed(self) -> list[str]:
        """The names of the culprits' ops."""
        return [node.name for culprit in self.culprits for node in self.subject.blamed_by(culprit)]

    def drawing(self, focus: Sequence[str], limit: int = 40) -> str:
        """A still SVG of the program, with all that is known of it."""
        numbers = self.subject.ranking.numbers if self.subject.ranking else None
        verdicts = self.evidence.verdicts
        return draw(self.program, focus=focus, verdicts=verdicts, culprit=self.blamed, numbers=numbers, limit=limit)

    def subscribe(self, topics: str, listener: Callable[[], None]) -> None:
        """`topics` are separated by spaces. A listener of several is called once when they change together."""
        with self.lock:
            for topic in topics.split():
                self._listeners.setdefault(topic, []).append(listener)

    def unsubscribe(self, listener: Callable[[], None]) -> None:
        with self.lock:
            for listeners in self._listeners.values():
                listeners[:] = [each for each in listeners if each != listener]

    def publish(self, topics: str, **changes: Any) -> None:
        """Set attributes and tell the listeners, as one step: `publish("culprits", culprits=found)`."""
        with self.lock:
            if self.closed:
                return
            for name, value in changes.items():
                getattr(self, name)  # A misspelt name raises.
                setattr(self, name, value)
            for listener in dict.fromkeys(each for topic in topics.split() for each in self._listeners.get(topic, ())):
                try:
                    listener()
                except Exception as error:  # One pane's trouble must not keep the news from the others.
                    if topics != "error":
                        self.report(error)

    def select(self, name: str | None, *, stop: Stop | None = None) -> None:
        """Make an op the current one, and return at once. The stepper follows, unless it gives its `stop` here."""
        if name is not None:
            self.subject.node(name)  # It raises for a name that the program lacks.
        with self.lock:
            inspected = self.inspected if name == self.selected else Inspected()
            self.publish("selected stop inspected", touched=True, selected=name, stop=stop, inspected=inspected)

    def suggest(self, name: str) -> None:
        """Go to a finding, unless the user has chosen an op meanwhile."""
        with self.lock:
            if not self.touched and name != self.selected:
                self.select(name)
                self.touched = False

    def inspect(self, value: Inspected) -> None:
        """Bring the tensor pane to the front, on a value of the selected op."""
        self.publish("inspected shown", inspected=value, shown="tensor")

    def show(self, kind: str) -> None:
        """Bring a pane to the front."""
        self.publish("shown", shown=kind)

    def toggle_breakpoint(self, name: str) -> None:
        with self.lock:
            self.publish("breakpoints", breakpoints=self.breakpoints ^ {name})

    def report(self, error: Exception | None) -> None:
        """Show an error as one line under the header, until the next click."""
        self.publish("error", error="" if error is None else one_line(error))

    def service(self, make: Callable[[Workspace], _Service]) -> _Service:
        """This workspace's one `make(workspace)`, such as `Stepping`. It is cheap to make, and has a `close()`."""
        with self.lock:
            if self.closed:
                raise IrrunError("The debugger is closed.")
            if make not in self._services:
                self._services[make] = make(self)
            return self._services[make]

    def close(self) -> None:
        """End the background work, and let go of the program and its tensors."""
        with self.lock:
            if self.closed:
                return
            self.closed = True
            services, self._services, self._listeners = self._services, {}, {}
        self.close_lanes()
        for service in services.values():
            service.close()
        with self.lock:
            self.subject, self.evidence, self.stop = Subject(), Evidence(), None
            self.selected, self.nodes, self.positions, self.culprits = None, [], {}, ()
            self.work_around = WorkAroundState()
