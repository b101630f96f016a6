"""Graphviz runs in a process of its own, since a layout cannot be interrupted and Graphviz aborts on some graphs."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import threading
from collections import OrderedDict
from pathlib import Path

from ..._support.guarded import KILLED, Guarded

_MOST_REMEMBERED = 32
_answers: OrderedDict[tuple[str, float], bytes] = OrderedDict()
_answers_lock = threading.Lock()


class Graphviz:
    """Starting the process takes longer than most layouts, so it stays until `close`. One thread at a time uses it."""

    def __init__(self, seconds: float = 5.0) -> None:
        self.seconds = seconds
        self._child: Guarded | None = None

    def run(self, dot: str) -> bytes:
        """The layout as JSON. Raises `TimeoutError` after `seconds`, and another `OSError` if Graphviz fails."""
        key = dot, self.seconds
        with _answers_lock:
            answer = _answers.pop(key, None)
        try:
            answer = answer or self._ask(dot)
        except BaseException:  # After an interrupt too, or the late answer would be taken for the next one.
            self.close()
            raise
        with _answers_lock:
            _answers[key] = answer
            if len(_answers) > _MOST_REMEMBERED:
                _answers.popitem(last=False)
        return answer

    def start(self) -> subprocess.Popen[bytes]:
        """Call it early, to have the process warm up meanwhile."""
        if self._child is None or self._child.process.poll() is not None:
            self.close()
            command = [sys.executable, "-P", str(Path(__file__).with_name("run_graphviz.py"))]
            self._child = Guarded(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        return self._child.process

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def _ask(self, dot: str, may_repeat: bool = True) -> bytes:
        process, late = self.start(), threading.Event()
        assert process.stdin and process.stdout

        def give_up() -> None:
            late.set()
            process.kill()

        timer, answer = threading.Timer(self.seconds, give_up), b""
        timer.daemon = True
        timer.start()
        try:
            with contextlib.suppress(OSError):
                process.stdin.write(json.dumps(dot).encode() + b"\n")
                process.stdin.flush()
                answer = process.stdout.readline()
            status = None if answer.endswith(b"\n") else process.wait()
        finally:
            timer.cancel()
        if late.is_set():
            raise TimeoutError
        if status in KILLED and may_repeat:
            return self._ask(dot, may_repeat=False)
        if status is not None:
            raise OSError("Graphviz ended without an answer.")
        return answer
