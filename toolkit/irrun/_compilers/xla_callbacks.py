"""The lines that give XLA a program's Python callbacks.

Those that its results hang on are always called. The rest, such as `jax.debug.print`, are called only for the function
as the user has it: a cut has other values, which must not reach the user's logs and files.
"""

from __future__ import annotations

import base64
import os
import sys

from .._formats.jit.call import call_of
from .._formats.jit.callbacks import Callbacks, gives_results, index_of, is_callback
from .._graph.model import native
from .._graph.program import Program, format_of

_PASSING_TOKENS = "lambda *args: tuple(token for token in args if token is None)"

_PICKLED = """\
# The function's Python callbacks, as they were when it was loaded.
import base64, functools, pickle, sys
pickled = base64.b64decode(
{lines}
)
def load_callbacks():
    return {{index: each for index, each in enumerate(pickle.loads(pickled)) if index in {called}}}
def call_back(index, *args):
    with jax.enable_x64({x64}):
        return callbacks.get(index, {otherwise})(*args)
host_callbacks = [functools.partial(call_back, index) for index in range({count})]"""

_SAME_RELEASES = """\
if (jax.__version__, sys.version_info[:2]) != {versions}:
    raise LookupError("The callbacks need the releases that pickled them: jax {jax} on Python {python}.")
load_callbacks()"""


def setup(program: Program) -> list[str]:
    """Lines that leave the list `host_callbacks`, if the program has any."""
    indices = [index_of(node) for node in program.entry.walk() if is_callback(node)]
    if not indices or not are_at_hand(program):
        return []
    count, callbacks, called = max(indices) + 1, _callbacks(program), _called(program)
    if callbacks is None or not called:
        return [f"host_callbacks = [{_PASSING_TOKENS}] * {count}"]
    text = base64.b64encode(callbacks.pickled).decode()
    rows = (text[at : at + 100] for at in range(0, len(text), 100))
    facts = {"called": sorted(called), "x64": callbacks.x64, "otherwise": _PASSING_TOKENS, "count": count}
    lines = [_PICKLED.format(lines="\n".join(f'    "{row}"' for row in rows), **facts)]
    if needed(program):
        jax, python = callbacks.versions
        lines.append(_SAME_RELEASES.format(versions=callbacks.versions, jax=jax, python=".".join(map(str, python))))
    return lines


def renewal(program: Program) -> list[str]:
    """Lines for before each run, which starts from the state that the engine's run starts from."""
    if not _called(program):
        return []
    if needed(program):
        return ["callbacks = load_callbacks()"]
    is_here = f"os.path.realpath(sys.prefix) == {os.path.realpath(sys.prefix)!r}"  # Elsewhere the pickle may not load.
    return [f"callbacks = load_callbacks() if {is_here} else {{}}"]


def needed(program: Program) -> set[int]:
    """The callbacks that the results hang on, as far as irrun has them."""
    callbacks = _callbacks(program)
    return callbacks.needed_by(program) & callbacks.held if callbacks else set()


def are_at_hand(program: Program) -> bool:
    """Whether irrun has all the callbacks that the results hang on."""
    if callbacks := _callbacks(program):
        return callbacks.needed_by(program) <= callbacks.held
    return not any(is_callback(node) and gives_results(node) for node in program.entry.walk())


def _called(program: Program) -> set[int]:
    callbacks, module = _callbacks(program), getattr(format_of(program), "module", None)
    is_own = getattr(module, "jax_call", None) is not None and native(program.entry).whole is program.entry
    return set(callbacks.held) if callbacks and is_own else needed(program)


def _callbacks(program: Program) -> Callbacks | None:
    call = call_of(program)
    return call.callbacks if call else None
