"""The worker's loop: build a program, run a backend's steps on it, and report each stage before entering it."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import importlib
import importlib.metadata
import importlib.util
import json
import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import wire
from .blobs import Blobs


def serve(requests_fd: int, replies_fd: int) -> None:
    faulthandler.enable()
    del sys.argv[1:]
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(descriptor, False)
    requests, replies = os.fdopen(requests_fd, "rb"), os.fdopen(replies_fd, "wb")
    store = Blobs()
    sent = 0

    def send(header: dict[str, Any], blobs: Sequence[Any] = ()) -> None:
        nonlocal sent
        flush_output()
        sent += sum(map(replies.write, wire.encode(header, blobs)))
        replies.flush()

    while request := wire.read_header(requests):
        store.forget(request["forget"])
        for digest, size in zip(request["digests"], request["sizes"]):  # noqa: B905 (Python 3.9)
            store.receive(digest, requests, size)
        send(*_handle(request, store, send))
        # Cycles hold the compiled model and its buffers, and an idle process collects none.
        if sent > 1 << 28 or store.size > 1 << 30 or request.get("data_files"):
            sent = 0
            gc.collect()


def _handle(request: Mapping[str, Any], store: Blobs, send: Callable[..., None]) -> tuple[dict[str, Any], list[bytes]]:
    """The last message. Before it, one announces each stage, one each run's results, and one carries each of those."""

    def enter(stage: str, **facts: Any) -> None:
        send({"stage": stage, **facts})

    scope: dict[str, Any] = {"__name__": "__irrun__"}
    scratch = request["scratch"] and wire.decode_path(request["scratch"])
    try:
        enter("import")
        os.chdir(wire.decode_path(request["cwd"]))
        glue = importlib.import_module(f".{request['format']}", __package__)
        exec(request["imports"], scope)
        if request["callable"]:
            enter("unpickle")
            scope["backend"] = _unpickle(request["callable"], store)
        enter("prepare", versions=_versions(tuple(request["packages"])))
        with glue.prepared(request, store, scope) as again, _temporary_files_in(scratch):
            steps = request["steps"]
            for run in range(len(request["runs"])):
                if run:
                    enter("prepare")
                    del scope["outputs"]
                    again(run)
                    steps = steps[[stage for stage, _ in steps].index("run") :]
                for stage, code in steps:
                    enter(stage)
                    exec(compile(code, "<backend>", "exec"), scope)
                if "outputs" not in scope:
                    break
                effects, tensors = glue.results(request, run, store, scope)
                send({"run": run, "effects": effects})
                for dtype, shape, data in tensors:
                    send({"dtype": dtype, "shape": shape}, [data])
            value = eval(request["value"], scope) if request["value"] else None
        if isinstance(value, bytes):
            return {"value": "bytes"}, [value]
        return {"value": "json"}, [json.dumps(value).encode()]
    except subprocess.CalledProcessError as error:  # The log has the tool's own words, and a traceback adds nothing.
        tool = {"tool": os.path.basename(error.cmd[0]), "status": error.returncode}
        return {"errors": _describe(error), "room": _room(scratch), **tool}, []
    except Exception as error:
        flush_output()
        with contextlib.suppress(Exception):
            traceback.print_exc(file=sys.__stderr__)
        clues = _clues(request.get("traces", ""), {**scope, "error": error})
        return {"errors": _describe(error), "room": _room(scratch), "clues": clues}, []


def _room(folder: str | None) -> int | None:
    """The free bytes there. Only now can a full disk be seen: the request's files go with its variables."""
    with contextlib.suppress(OSError):
        if folder and (disk := os.statvfs(folder)).f_blocks:
            return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    return None


def _clues(traces: str, scope: dict[str, Any]) -> list[str]:
    """Most errors lead back to no node, and then the lines fail."""
    with contextlib.suppress(Exception):
        exec(traces, scope)
        return list(map(str, scope["clues"]))
    return []


@contextlib.contextmanager
def _temporary_files_in(folder: str | None) -> Iterator[None]:
    """The caller removes `folder`, so that a crash or a timeout leaves no files."""
    previous, tempfile.tempdir = tempfile.tempdir, folder or tempfile.tempdir
    try:
        yield
    finally:
        tempfile.tempdir = previous


def _unpickle(description: Mapping[str, Any], store: Blobs) -> Any:
    sys.path += [entry for entry in description["path"] if entry not in sys.path]
    if "cloudpickle" not in sys.modules:  # The pickle needs the release that made it, which this environment may lack.
        spec = importlib.util.spec_from_file_location("cloudpickle", description["cloudpickle"])
        assert spec is not None and spec.loader is not None
        sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["cloudpickle"])
    if list(sys.version_info[:2]) != description["python"]:
        wanted = ".".join(map(str, description["python"]))
        raise RuntimeError(f"a function from Python {wanted} cannot run on Python {platform.python_version()}")
    return pickle.loads(store[description["digest"]])


@functools.cache
def _versions(packages: Sequence[str]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _describe(error: Any) -> list[dict[str, Any]]:
    """The exception and its causes, outermost first."""
    chain: list[dict[str, Any]] = []
    while isinstance(error, BaseException) and len(chain) < 20:
        frames = traceback.extract_tb(error.__traceback__)
        try:
            message = str(error)
        except Exception:
            message = ""
        cause = getattr(error, "inner_exception", None) or error.__cause__  # Dynamo hides the cause in the former.
        said = isinstance(cause, subprocess.CalledProcessError) and re.search(r"(?<=\d: )(fatal )?error: ", message)
        if said:
            # A C++ compiler failed. Its command and its warnings are the same whatever the error.
            message, cause = message.partition("\n")[0] + "\n" + message[said.start() :], None
        chain.append(
            {
                "types": [kind.__name__ for kind in type(error).__mro__],
                "message": message[:50_000],
                "frame": [frames[-1].filename, frames[-1].name, frames[-1].line or ""] if frames else ["", "", ""],
            }
        )
        error = cause
    return chain


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
