"""irrun's side of a worker process."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._engine.store import Store, Stored
from .._graph.types import dtype_named
from .._guest import wire
from .._support.cancel import checkpoint
from .process import SETUP_SECONDS, Child, Log, ready

# Stages that are irrun's own work. A backend's time limit does not count them, and their failures are not its bugs.
SETUP = ("start", "import", "unpickle", "prepare")
CHUNK = 1 << 20
_STORE_BYTES = 2 << 30


@dataclass
class Reply:
    """How a request ended: with a `header`, with the process's death (`status`), or with neither, in a timeout."""

    stage: str = "start"
    header: dict[str, Any] | None = None
    runs: list[list[Any]] = field(default_factory=list)  # The results of each, as a `Store` gives them.
    effects: list[dict[str, Any]] = field(default_factory=list)  # What else was seen of each.
    status: int | None = None
    log: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    value: Any = None  # Of the expression that the request named.
    was_warm: bool = False  # Whether the worker had served a request before.


class Worker:
    """A process that runs requests one after the other. It is killed if one ends without an answer.

    `launch` starts it on the pipes for its requests and its replies.
    """

    def __init__(self, launch: Callable[[tuple[int, int]], Child]) -> None:
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        self._close_pipes = weakref.finalize(self, _close, self._requests, self._replies)
        try:
            self._child = launch((requests, replies))
        finally:
            _close(requests, replies)
        os.set_blocking(self._requests, False)
        os.set_blocking(self._replies, False)
        _widen(self._requests)
        _widen(self._replies)
        self._held: dict[str, int] = {}
        self._is_warm = False

    @property
    def alive(self) -> bool:
        return self._close_pipes.alive and self._child.process.poll() is None

    def request(self, header: dict[str, Any], blobs: Mapping[str, Any], timeout: float | None, store: Store) -> Reply:
        """`blobs` go by digest, and only those that the worker does not hold yet are sent. Results go to `store`."""
        new = {digest: blob for digest, blob in blobs.items() if digest not in self._held}
        self._held.update((digest, memoryview(blob).nbytes) for digest, blob in new.items())
        forget = [digest for digest in self._held if digest not in blobs] * (sum(self._held.values()) > _STORE_BYTES)
        for digest in forget:
            del self._held[digest]
        message = wire.encode({**header, "digests": list(new), "forget": forget}, list(new.values()))
        if self._is_warm:  # What a new one has printed by now may be why it cannot start.
            self._child.drain()
            self._child.log = Log()
        reply, self._is_warm = Reply(was_warm=self._is_warm), True
        try:
            self._exchange(deque(part for part in message if part.nbytes), Receiver(store), reply, timeout)
        finally:
            if reply.header is None:
                self.close()
        if reply.header is not None:
            self._child.drain()
        reply.log = str(self._child.log)
        return reply

    def close(self) -> None:
        self._child.close()
        self._close_pipes()

    def _exchange(self, outgoing: deque[memoryview], incoming: Receiver, reply: Reply, timeout: float | None) -> None:
        timing = False
        deadline: float | None = time.monotonic() + SETUP_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(self._requests, selectors.EVENT_WRITE)
            selector.register(self._replies, selectors.EVENT_READ)
            selector.register(self._child.output, selectors.EVENT_READ)
            while deadline is None or time.monotonic() < deadline:
                checkpoint()
                status = self._child.process.poll()  # Before reading, so that its last words are not missed.
                for descriptor in ready(selector):
                    if not self._transfer(descriptor, outgoing, incoming):
                        selector.unregister(descriptor)
                while incoming.messages:
                    header, content = incoming.messages.popleft()
                    if "dtype" in header:
                        reply.runs[-1].append(content)
                    elif "run" in header:  # Each run has the time limit to itself, and our disk is not on its clock.
                        reply.runs.append([])
                        reply.effects.append(header["effects"])
                        timing, deadline = False, time.monotonic() + SETUP_SECONDS
                    elif "stage" in header:
                        reply.stage, reply.versions = header["stage"], header.get("versions", reply.versions)
                        if not timing and reply.stage not in SETUP:
                            timing, deadline = True, None if timeout is None else time.monotonic() + timeout
                    else:
                        reply.header = header
                        if kind := header.get("value"):
                            reply.value = (bytes if kind == "bytes" else json.loads)(content)
                        return
                if status is not None:
                    reply.status = status
                    return

    def _transfer(self, descriptor: int, outgoing: deque[memoryview], incoming: Receiver) -> bool:
        """Serve a pipe that is ready. False once there is nothing more to do with it."""
        if descriptor == self._child.output:
            return self._child.drain()
        if descriptor == self._replies:
            return incoming.read(descriptor)
        with contextlib.suppress(BlockingIOError):
            try:
                while outgoing:
                    outgoing[0] = outgoing[0][os.write(descriptor, outgoing[0]) :]
                    if not outgoing[0].nbytes:
                        outgoing.popleft()
            except BrokenPipeError:
                outgoing.clear()
        return bool(outgoing)


def _close(*pipes: int) -> None:
    for pipe in pipes:
        os.close(pipe)


def _widen(pipe: int) -> None:
    """A pipe holds 64 KiB unless told otherwise, and each time that it fills costs a switch of process."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, CHUNK)


class Receiver:
    """Reads a worker's messages from a pipe that never blocks, each byte straight to where it will stay.

    `messages` holds each complete one, as its header and its content: a tensor as `store` has it, or bytes.
    """

    def __init__(self, store: Store) -> None:
        self.messages: deque[tuple[dict[str, Any], Any]] = deque()
        self._buffers = _buffers(self.messages, store)
        self._wanted = memoryview(next(self._buffers))

    def read(self, descriptor: int) -> bool:
        """Take what the pipe holds, but only so much, since the caller has a clock to watch. False at its end."""
        total = 0
        while total < 16 * CHUNK:
            try:
                count = os.readv(descriptor, [self._wanted])
            except BlockingIOError:
                break
            if not count:
                return False
            total, self._wanted = total + count, self._wanted[count:]
            while not self._wanted.nbytes:
                self._wanted = memoryview(next(self._buffers))
        return True


def _buffers(messages: deque[tuple[dict[str, Any], Any]], store: Store) -> Iterator[Any]:
    """The buffers to fill, one after the other."""
    while True:
        yield (prefix := bytearray(wire.PREFIX.size))
        yield (text := bytearray(*wire.PREFIX.unpack(prefix)))
        header = json.loads(text)
        size = sum(header["sizes"])
        if "dtype" in header:
            content = yield from _tensor(dtype_named(header["dtype"]), tuple(header["shape"]), size, store)
        else:
            yield (content := bytearray(size))
        messages.append((header, content))


def _tensor(dtype: np.dtype, shape: tuple[int, ...], size: int, store: Store) -> Generator[Any, None, Any]:
    if dtype.hasobject:
        yield (text := bytearray(size))
        return np.array(json.loads(text), object).reshape(shape)
    block = store.place(size)
    yield (memory := np.empty(min(size, CHUNK) if block else size, np.uint8))
    if block is None:
        return np.ndarray(shape, dtype, memory.data)
    block.write(memory)
    for done in range(CHUNK, size, CHUNK):
        yield (chunk := memory[: size - done])
        block.write(chunk, done)
    return Stored(block, dtype, shape)
