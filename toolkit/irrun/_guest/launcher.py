"""The launcher's loop: import a compiler once, and then fork a process for each worker or script that is asked for.

A launcher compiles nothing, so each fork is as a new interpreter would be after those imports. Where it cannot fork
safely, it becomes the first process that is asked for.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from . import wire, worker

_LONGEST_ORDER = 1 << 16
_MOST_DESCRIPTORS = 5


def serve(descriptor: int, plan: str) -> None:
    """`plan` is JSON: `imports`, and `modules` and a `warm_up` that may fail. If it is empty, the imports did."""
    can_fork = bool(plan) and _imported(json.loads(plan)) and _is_single_threaded()
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    control.sendall(json.dumps({"can_fork": can_fork, "files": _loaded_files()}).encode() + b"\n")
    while (received := socket.recv_fds(control, _LONGEST_ORDER, _MOST_DESCRIPTORS))[0]:
        order, (lifeline, news, output, *pipes) = json.loads(received[0]), received[1]
        if not can_fork:
            control.close()
            _close(lifeline, news, output)
            _become(order, pipes)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no keeper has to be waited for.
        if os.fork() == 0:
            control.close()
            _keep(order, lifeline, news, output, pipes)
        _close(*received[1])


def _imported(plan: Mapping[str, Any]) -> bool:
    """Import what the plan names. If that fails, start over with nothing, so that the worker meets the same error."""
    gc.disable()  # Collecting takes a third of the time, and finds nothing.
    try:
        exec(plan["imports"], scope := {"__name__": "__irrun__"})
        for name in plan["modules"]:
            with contextlib.suppress(ImportError):  # Another release may lack it.
                importlib.import_module(name, __package__)
    except Exception:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # Those of a wrapper.
        os.execv(sys.executable, [sys.executable, *flags, *sys.argv[:2], ""])
    with contextlib.suppress(Exception):
        exec(plan["warm_up"], scope)
    gc.freeze()  # Or a fork would copy every page as it looks for cycles.
    gc.enable()
    return True


def _is_single_threaded() -> bool:
    """Whether a fork would lack no thread. OpenBLAS ends its own before any fork, and starts them again when needed."""
    if sys.platform != "linux":
        return False
    worker.flush_output()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        os.waitpid(os.fork() or os._exit(0), 0)
    for _ in range(20):  # A thread that was joined is listed a moment longer.
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        time.sleep(0.002)
    return False


def _loaded_files() -> dict[str, int]:
    """When each was last changed, less those of the standard library."""
    found, standard = {}, os.path.dirname(os.__file__)
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError, KeyError, OSError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]  # A lazy module imports on any other look.
            if "site-packages" in path or not path.startswith(standard):
                found[wire.encode_path(path)] = os.stat(path).st_mtime_ns
    return found


def _keep(order: Mapping[str, Any], lifeline: int, news: int, output: int, pipes: Sequence[int]) -> NoReturn:
    """Fork the process, write its id and later its exit status to `news`, and kill its group once `lifeline` closes.

    This is a process of its own, so that the forks outlive their launcher.
    """
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)
            for stream in (1, 2):
                os.dup2(output, stream)
            _close(lifeline, news, output)
            _become(order, pipes)
        _close(1, 2, output, *pipes)
        try:
            os.setpgid(pid, pid)
            os.write(news, b"%d\n" % pid)
            threading.Thread(target=_report_end, args=(pid, news), daemon=True).start()
            os.read(lifeline, 1)
        finally:
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    finally:
        os._exit(0)


def _report_end(pid: int, news: int) -> None:
    """The process is left unreaped, so that its id stays that of its group."""
    with contextlib.suppress(OSError):
        ending: Any = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.write(news, b"%d\n" % (ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status))


def _reseed() -> None:
    """A new interpreter would draw numbers of its own. Python's `random` sees to that itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _become(order: Mapping[str, Any], pipes: Sequence[int]) -> NoReturn:
    """Run the order's script as Python would, or without one a worker. The launcher's exit handlers are not run."""
    status = 1
    try:
        _reseed()
        for name, value in order["variables"].items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: wire.decode_path(value)})
        if order["script"]:
            _run_script(wire.decode_path(order["script"]), wire.decode_path(order["cwd"]))
        else:
            worker.serve(*pipes)
        status = 0
    except SystemExit as ending:
        if isinstance(ending.code, (int, type(None))):
            status = (ending.code or 0) & 0xFF
        else:
            print(ending.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        gc.collect()  # Temporary folders go with their objects.
        worker.flush_output()
        os._exit(status)


def _run_script(path: str, cwd: str) -> None:
    os.chdir(cwd)
    sys.path.insert(0, os.path.dirname(path))
    sys.argv[:] = [path]
    runpy.run_path(path, run_name="__main__")


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
