"""Graphviz runs in a process of its own, since a layout cannot be interrupted and Graphviz aborts on some graphs."""

from __future__ import annotations

import marshal
import threading
from collections import OrderedDict
from functools import partial
from pathlib import Path

from ..._support.helper_process import HelperProcess

_MOST_REMEMBERED = 32
_answers: OrderedDict[tuple[str, float], bytes] = OrderedDict()
_answers_lock = threading.Lock()


class Graphviz(HelperProcess):
    """Lays out graphs. Starting the process takes longer than most layouts, so it stays until `close`."""

    def __init__(self, seconds: float = 5.0) -> None:
        super().__init__(str(Path(__file__).with_name("run_graphviz.py")))
        self.seconds = seconds

    def run(self, dot: str) -> bytes:
        """The layout as JSON. Raises `TimeoutError` after `seconds`, and another `OSError` if Graphviz fails."""
        key = dot, self.seconds
        with _answers_lock:
            answer = _answers.pop(key, None)
        answer = answer or self.ask(partial(marshal.dump, dot), marshal.load, self.seconds)
        with _answers_lock:
            _answers[key] = answer
            if len(_answers) > _MOST_REMEMBERED:
                _answers.popitem(last=False)
        return answer
