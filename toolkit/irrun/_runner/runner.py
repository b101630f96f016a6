"""Run a compiler's steps on a program in worker processes, on this machine or on an executor's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import sys
import threading
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from .._engine.store import Store
from .._graph.program import Program
from .._guest.wire import encode_path
from .._support import quota
from .._support.cancel import Token, checkpoint
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .._support.scratch import scratch_folder
from . import environments, process, retries, sending
from .environments import find_python
from .launcher import VOLATILE, Launcher, Plan
from .payload import Packer, data_written, lacks_data, with_data
from .pool import LAUNCHERS, WORKERS
from .process import TICK, Child, working_folder
from .standalone import definitions
from .worker import Reply, Worker

_SETTINGS = ("XLA_", "JAX_", "IREE_", "ORT_", "TORCH", "ATEN_")  # Environment variables that steer a compiler.

_AWKWARD = re.compile(r"[^\w/.+@,=:-]")

_FOLDERS = ("TMPDIR", "TEMP", "TMP", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Setup:
    """What a backend's workers are started with. It is plain data, so that it can travel to an executor."""

    name: str
    python: str | None = None
    requires: tuple[str, ...] = ()  # If any, an environment is built for them and the `packages`.
    packages: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    function: sending.Shipped | None = None  # The steps find it as `backend`.
    tag: str = ""  # Warm workers are shared only under the same tag.
    imports: str = ""  # What their launcher runs first.
    modules: tuple[str, ...] = ()  # What else it imports, if it can.
    warm_ups: tuple[str, str] = ("", "")  # What it then tries to run; and what the launcher that confirms does.


@dataclass(frozen=True)
class Watch:
    """What to see of a run beyond its outputs."""

    state: Sequence[str] = ()  # The inputs and buffers to return after the outputs.
    guarded: Sequence[int] = ()  # The inputs, by position, to return too if the run overwrote them.
    shared: bool = False  # Whose memory each output lies in.
    strides: bool = False


@dataclass(frozen=True)
class Job:
    """What a worker is to do with a program: the `imports`, the `steps`, and then evaluate `value`."""

    steps: Sequence[tuple[str, str]]
    imports: str = ""
    value: str = ""
    versions: Sequence[str] = ()  # The packages to report.
    on_error: str = ""  # Lines that leave `clues`.
    watch: Watch = Watch()
    makes_files: bool = False  # Its temporary files then go to a folder that is removed afterwards.
    timeout: float | None = None
    uses_device: bool = False  # A fault on a GPU fails all later work of its process, which is then not used again.


class Runner:
    """Gives each call a worker to itself: a warm one where possible, and a new one if it was killed from outside.

    It may be called from several threads. `on_retry` undoes what a killed worker wrote, before its call is made again.
    """

    def __init__(self, setup: Setup, token: Token) -> None:
        self.setup, self.token = setup, token
        self.on_retry: Callable[[], object] = lambda: None
        self.packer = Packer()
        self._idle: list[Worker] = []
        self._has_run = False
        self._lock, self._starting = threading.Lock(), threading.Lock()

    @cached_property
    def python(self) -> str:
        """The workers' interpreter. The first use may build its environment."""
        base = self.setup.python or sys.executable
        if not self.setup.requires:
            return base
        with self.token.active():
            return environments.build(base, self.setup.requires, self.setup.packages)

    @cached_property
    def environ(self) -> dict[str, str]:
        return _plain_folders({**environments.variables(self.python), **self.setup.variables})

    def start(self, *, confirms: bool = False) -> None:
        """Have a launcher import the compiler while the caller does other work. It builds no environment.

        That which `confirms` is for scripts and `fresh` workers, and starts early only if there is a core to spare.
        """
        setup = self.setup
        if setup.requires and not environments.is_built(setup.python or sys.executable, setup.requires, setup.packages):
            return
        if not confirms or quota.workers() > 1:
            with contextlib.suppress(IrrunError):  # The first call meets that too.
                self._prepare()
                self._launcher(confirms)

    def run(
        self,
        job: Job,
        program: Program,
        runs: Sequence[Sequence[Any]] = (),
        *,
        fresh: bool = False,
        store: Store | None = None,
    ) -> Reply:
        """`runs` are the arguments of each run, in place of the program's own. The results go to `store`.

        A `fresh` worker has compiled nothing yet, and comes of another interpreter than the others.
        """
        request, blobs = self.packer.pack(program, runs)
        return self.send(job, {**request, "definitions": definitions(program)}, blobs, fresh, store or Store())

    def send(self, job: Job, packed: Mapping[str, Any], blobs: Mapping[str, Any], fresh: bool, store: Store) -> Reply:
        """`run`, for a program that is packed already."""
        request = {
            **packed,
            "cwd": encode_path(packed["cwd"] if os.path.isdir(packed.get("cwd", "")) else working_folder()),
            "steps": job.steps,
            "imports": job.imports,
            "value": job.value,
            "packages": job.versions,
            "traces": job.on_error,
            "watch": vars(job.watch),
            "callable": None,
        }
        if function := self.setup.function:
            blobs = {**blobs, function.digest: function.pickle}
            facts = {"digest": function.digest, "python": function.python, "path": function.path}
            request["callable"] = {**facts, "cloudpickle": cloudpickle.__file__}

        def once(is_retry: bool) -> Reply:
            if is_retry:
                self.on_retry()
            # Only where the steps make files: other compilers keep their caches in the temporary folder.
            with scratch_folder() if job.makes_files else contextlib.nullcontext() as folder:
                worker = (not (fresh or is_retry) and self._warm()) or Worker(partial(self._launch, fresh))
                scratch = folder and encode_path(folder)
                reply = worker.request({**request, "scratch": scratch}, blobs, job.timeout, store)
                retries.refuse_full_disk(reply, self.setup.name, job.makes_files)
            is_spoiled = job.uses_device and "errors" in (reply.header or ())
            if is_spoiled or (fresh and self._idle):  # Or each confirmation would leave one more worker in memory.
                worker.close()
            elif worker.alive:
                with self._lock:
                    self._idle.append(worker)
            return reply

        self._prepare()
        with self.token.active():
            return retries.request_with_retries(once, self.setup.name)

    def run_script(self, script: Path, timeout: float | None) -> tuple[int | None, str]:
        """Its exit status and output, in a fresh process of the workers' environment. It may read its own folder."""

        def once() -> tuple[int | None, str]:
            return process.finished(self._launch(True, script=script), timeout)

        self._prepare()
        with self.token.active():
            return retries.run_with_retries(once, self.setup.name)

    def inventory(self, only: Collection[str] | None, argv: Sequence[str]) -> tuple[Any, ...]:
        """What results depend on where the workers run: packages, environment variables, and the files of `argv`."""
        with self.token.active():
            packages = environments.installed(self.python)
        used = [item for item in packages.items() if only is None or item[0] in only]
        settings = [item for item in os.environ.items() if item[0].startswith(_SETTINGS) and item[0] not in VOLATILE]
        return sorted(used), sorted(settings), self._file_digests(argv) if argv else []

    def release(self) -> None:
        """Leave the workers warm for others. The runner stays usable."""
        with self._lock:
            while self._idle:
                WORKERS.put(self._pool_key, self._idle.pop())

    def kill(self) -> None:
        """Leave no worker or launcher of this setup behind."""
        self.release()
        if self._has_run:
            WORKERS.clear(lambda key: key == self._pool_key)
            LAUNCHERS.clear(lambda key: key in map(self._launcher_key, (False, True)))

    @cached_property
    def _pool_key(self) -> tuple[Any, ...]:
        """Workers are shared only by the same compiler or function: one may patch what another uses."""
        setup = self.setup
        return self._launcher_key(False), setup.function.digest if setup.function else setup.name, setup.tag

    @cached_property
    def _plan(self) -> Plan:
        environ = frozenset(item for item in self.environ.items() if item[0] not in VOLATILE)
        return Plan(_plain_interpreter(self.python), environ, self.setup.imports, self.setup.modules)

    def _launcher_key(self, confirms: bool) -> tuple[str, Plan, bool]:
        """It holds `python`, which keeps an environment of irrun's in use."""
        return self.python, self._plan, confirms

    def _launcher(self, confirms: bool) -> Launcher:
        warm_up = self.setup.warm_ups[confirms]
        return LAUNCHERS.shared(self._launcher_key(confirms), partial(Launcher, self._plan, self.environ, warm_up))

    def _launch(self, confirms: bool, pipes: Sequence[int] = (), script: Path | None = None) -> Child:
        if confirms:
            self._drop_if_outdated(confirms)
        while (child := self._launcher(confirms).launch(self.environ, pipes, script)) is None:
            checkpoint()
        return child

    def _prepare(self) -> None:
        """Once for each runner: find the interpreter, and see that it is as its warm workers have it."""
        with self._starting:  # Threads must not each build the environment.
            if not self._has_run:
                self._drop_if_outdated(False)
                self._has_run = True

    def _drop_if_outdated(self, confirms: bool) -> None:
        """End a launcher that holds an older state of the compiler's files, and its idle workers."""
        ours = self._launcher_key(confirms)
        if (launcher := LAUNCHERS.peek(ours)) and launcher.is_outdated():
            WORKERS.clear(lambda key: key[0] == self._launcher_key(False))
            LAUNCHERS.clear(lambda key: key == ours)

    def _warm(self) -> Worker | None:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
                worker.close()
        return WORKERS.take(self._pool_key)

    def _file_digests(self, argv: Sequence[str]) -> list[str]:
        """A command's executable and the files that it names, such as a script, have no version to go by."""
        tool = shutil.which(argv[0], path=self.environ.get("PATH"))
        if (tool := tool or shutil.which(argv[0], path=os.path.dirname(self.python))) is None:
            raise IrrunError(f"{argv[0]} is not an executable file, nor a command on the PATH.")
        return [sending.file_digest(each) for each in (tool, *argv[1:]) if os.path.isfile(each)]


def _plain_interpreter(python: str) -> str:
    """A path without awkward characters: Inductor and IREE do not quote theirs, and LLVM fills in each `%`.

    Python finds its packages, and so a compiler its libraries and tools, by the path that it was started with.
    """
    path = Path(python)
    return str(Path(_alias(str(path.parent.parent)), path.parent.name, path.name))


def _plain_folders(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: _alias(value) if name in _FOLDERS else value for name, value in environ.items()}


def _alias(folder: str) -> str:
    """A link to `folder`, always the same one, since inductor's cache holds paths."""
    if os.name != "posix" or not _AWKWARD.search(folder):
        return folder
    target, links = os.path.abspath(folder), Path(f"/tmp/irrun-links-{os.getuid()}")
    link = links / hashlib.sha256(os.fsencode(target)).hexdigest()[:16]
    with contextlib.suppress(OSError):
        links.mkdir(mode=0o700, exist_ok=True)
        if links.lstat().st_uid == os.getuid() and not links.is_symlink():  # Else another user could redirect it.
            os.makedirs(target, exist_ok=True)
            for each in links.iterdir():
                if not each.exists():
                    each.unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(target)
            return str(link)
    return folder


_MOST_AT_ONCE = 8  # Bisection gains only the logarithm of it.
_NO_LIMIT = 2**62

T = TypeVar("T")

_CALLS: dict[str, Token] = {}  # Those under way. Only an executor's threads in this process can see them cancelled.


def width_of(executor: Any) -> int:
    """How many candidates to give it at once."""
    nthreads = getattr(getattr(executor, "_client", executor), "nthreads", None)
    try:
        count = sum(nthreads().values()) if nthreads else getattr(executor, "_max_workers", 1)
    except Exception as error:
        raise _gave_up(error) from error
    return max(1, min(count, _MOST_AT_ONCE))


class ExecutorRunner(Runner):
    """The compiler need be installed only where the executor runs. Each call takes its tensors along."""

    def __init__(self, setup: Setup, token: Token, executor: Any) -> None:
        super().__init__(setup, token)
        self._executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor

    @cached_property
    def python(self) -> str:
        return self._submit(_python)

    def send(self, job: Job, packed: Mapping[str, Any], blobs: Mapping[str, Any], fresh: bool, store: Store) -> Reply:
        blobs = {digest: bytes(blob) if isinstance(blob, memoryview) else blob for digest, blob in blobs.items()}
        send = partial(self._submit, _send, job)
        packed = {**packed, "cwd": working_folder()}
        reply = send(packed, blobs, fresh) or send(with_data(packed), blobs, fresh)
        assert reply is not None
        reply.runs = list(map(store.put, reply.runs))
        return reply

    def start(self, *, confirms: bool = False) -> None:
        """It is not known yet which of the executor's processes will be called."""

    def run_script(self, script: Path, timeout: float | None) -> tuple[int | None, str]:
        files = {each.name: each.read_bytes() for each in script.parent.iterdir()}
        return self._submit(_run_script, files, script.name, timeout)

    def inventory(self, only: Collection[str] | None, argv: Sequence[str]) -> tuple[Any, ...]:
        return self._submit(Runner.inventory, only, argv)

    def _submit(self, task: Callable[..., T], *args: Any) -> T:
        name, call = uuid.uuid4().hex, Token()
        _CALLS[name] = call
        try:
            future: Future[T] = self._executor.submit(_perform, self.setup, name, task, *args)
        except Exception as error:  # Each kind of executor has its own exception for having been shut down.
            del _CALLS[name]
            raise _gave_up(error) from error
        future.add_done_callback(lambda _: _CALLS.pop(name))
        try:
            with self.token.active():
                while not future.done():
                    checkpoint()
                    wait([future], TICK)
        except BaseException:
            call.cancel()
            future.cancel()
            raise
        try:
            return future.result()
        except IrrunError:
            raise
        except Exception as error:
            raise _gave_up(error) from error


def _gave_up(error: BaseException) -> IrrunError:
    return IrrunError(f"The executor gave up ({summarize(error)}). With checkpoint=, a search can be resumed.")


def _perform(setup: Setup, name: str, task: Callable[..., T], *args: Any) -> T:
    """Do a task with a runner of this machine. It and the tasks below run wherever the executor puts them."""
    if setup.python:
        find_python(setup.python)
    runner = Runner(setup, _CALLS.get(name) or Token())
    try:
        return task(runner, *args)
    finally:
        runner.release()


def _python(runner: Runner) -> str:
    return runner.python


def _send(runner: Runner, job: Job, packed: Mapping[str, Any], blobs: Mapping[str, Any], fresh: bool) -> Reply | None:
    """None if the program's data files are on another machine."""
    if lacks_data(packed):
        return None
    with data_written(packed) as here:
        return runner.send(job, here, blobs, fresh, Store(_NO_LIMIT))


def _run_script(runner: Runner, files: Mapping[str, bytes], name: str, timeout: float | None) -> Any:
    with scratch_folder() as folder:
        for each, content in files.items():
            with replacing(folder / each) as file:
                file.write(content)
        return runner.run_script(folder / name, timeout)
