"""Starts workers in an environment, through asv's fork server, and talks to them."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar, cast

from asv import runner, util

from rnnbench.errors import how_it_ended, one_line
from rnnbench.measure.plan import TIMEOUT
from rnnbench.measure.requests import ADDRESS, Compiling, Failure, Reply, Request, Start
from rnnbench.runner.builds.build import Environment

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_LONGEST_TEMPORARY = 60  # bytes of the folder's path: a socket's whole path may have about 100
_LONGEST_COMPILING = 3600.0  # seconds for one request
_POLL = 0.05  # seconds
# asv's server runs only benchmarks, so a worker is one.
_BENCHMARK = """from rnnbench.measure import worker
worker.preload({with_dynamo})
def track_requests():
    worker.serve()
"""

Result = TypeVar("Result")
Ending = Future[tuple[str, int]]  # a worker's output and exit status


class FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def launch_method() -> str:
    """Forking saves importing torch for each measurement. On macOS, system libraries forbid it."""
    return "forkserver" if sys.platform == "linux" else "spawn"


def inherited_search_path() -> list[str]:
    """On a cluster, torch itself may be found only through PYTHONPATH."""
    return [os.path.abspath(path) for path in os.getenv("PYTHONPATH", "").split(os.pathsep) if path]


class Launcher:
    """An environment as asv's servers use one. A fork server lives only as long as this does."""

    def __init__(self, env: Environment, scratch: str = "") -> None:
        self.env_vars, self._env, self._scratch = env.tagged_variables, env, scratch
        self._server: subprocess.Popen[bytes] | None = None

    def run(self, args: list[str], **options: Any) -> Any:
        threads = dict.fromkeys(_THREAD_VARIABLES, "1")  # no pool may start before a fork
        variables = {**options.get("env", os.environ), "PYTHONPATH": "", **threads}
        variables |= self._env.variables
        if self._env.threads:
            variables["RNNBENCH_THREADS"] = str(self._env.threads)
        if search_path := variables["PYTHONPATH"]:  # asv's script drops it, unless this has it too
            variables["ASV_PYTHONPATH"] = search_path
        script = str(Path(__file__).with_name("launch.py"))
        command = [self._env.executable, "-P", script, str(self._env.rnnbench or ""), self._scratch]
        if not options.get("return_popen"):
            return util.check_output([*command, *args], **options | {"env": variables})
        self._server = subprocess.Popen(
            [*command, *args],
            env=variables,
            process_group=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return self._server

    def end(self) -> None:
        if self._server and self._server.stdin:
            self._server.stdin.close()


class Server:
    """It loads torch in the background, so several can start at once."""

    def __init__(self, env: Environment, with_dynamo: bool, stack: ExitStack) -> None:
        if len(tempfile.gettempdirb()) > _LONGEST_TEMPORARY:
            tempfile.tempdir = "/tmp"
        folder = tempfile.TemporaryDirectory(prefix="rnnbench-", ignore_cleanup_errors=True)
        self.scratch = Path(stack.enter_context(folder))
        (benchmarks := self.scratch / "rnnbench_worker").mkdir()
        (benchmarks / "__init__.py").touch()
        (benchmarks / "rnn.py").write_text(_BENCHMARK.format(with_dynamo=with_dynamo))
        launcher = Launcher(env, str(self.scratch))
        stack.callback(launcher.end)  # before it starts, or Ctrl-C would leave asv waiting for it
        self._loaded: Future[tuple[bool, str]] = Future()
        with _interrupt_put_off():  # asv makes a folder that only its `close` removes
            try:
                self._spawner = runner.get_spawner(launcher, benchmarks, launch_method())
            except RuntimeError as error:
                self._loaded.set_result((False, str(error)))
                return
            stack.callback(self._spawner.close)
            stack.callback(self._spawner.interrupt)  # or it would print what it said while closing
        self._loaded = _in_background(self._spawner.preimport)

    def trouble(self) -> str:
        """Waits until it has started, and says why if it hasn't."""
        started, output = self._loaded.result()
        return "" if started and "Traceback" not in output else output.strip().rpartition("\n")[2]

    @contextmanager
    def worker(self, timeout: float) -> Iterator["Worker"]:
        """A new process. A server has one at a time."""
        if trouble := self.trouble():
            raise FailedError(Failure("error", f"it does not start: {trouble}", fatal=True))
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            with socket.create_server(f"{folder}/{ADDRESS}", family=socket.AF_UNIX) as listener:
                call = "rnn.track_requests", "{}", "None", f"{folder}/result", None, folder
                ending: Ending = _in_background(lambda: self._spawner.run(*call))
                while not select.select([listener], [], [], _POLL)[0]:
                    if ending.done():
                        raise _death(ending)
                connection = Connection(listener.accept()[0].detach())
            worker = Worker(connection, ending, timeout)
            try:
                yield worker
            finally:
                worker.end()


class Worker:
    def __init__(self, connection: Connection, ending: Ending, timeout: float) -> None:
        self._connection, self._ending, self._timeout = connection, ending, timeout
        self._process = cast(int, self._receive(TIMEOUT))
        self._is_busy = False

    def ask(self, request: Request[Reply], timeouts: int = 1) -> Reply:
        """A `Failure`, a crash and a hang are raised."""
        self._is_busy = True
        with suppress(OSError):  # it has died, and receiving tells how
            self._connection.send(request)
        # A timeout that is too short for any answer must not make a GPU seem to be here.
        least = TIMEOUT if isinstance(request, Start) else 0
        reply = self._receive(max(timeouts * self._timeout, least))
        self._is_busy = False
        if isinstance(reply, Failure):
            raise FailedError(reply)
        return cast(Reply, reply)

    def _receive(self, timeout: float) -> object:
        start, compiling = time.monotonic(), 0.0
        while (left := start + timeout + min(compiling, _LONGEST_COMPILING) - time.monotonic()) > 0:
            try:
                if self._connection.poll(min(left, _POLL)):
                    if not isinstance(reply := self._connection.recv(), Compiling):
                        return reply
                    compiling += reply.seconds
                elif self._ending.done():  # a process that it started may hold the socket open
                    raise EOFError
            except (EOFError, OSError):
                raise _death(self._ending) from None
        raise FailedError(Failure("error", f"it hung: timed out after {timeout:g} s", fatal=True))

    def end(self) -> None:
        self._connection.close()
        if self._is_busy or wait([self._ending], self._timeout).not_done:
            with suppress(ProcessLookupError):
                if not self._ending.done():
                    os.kill(self._process, signal.SIGKILL)
            wait([self._ending])


@contextmanager
def _interrupt_put_off() -> Iterator[None]:
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        for number in caught[:1]:
            signal.raise_signal(number)


def _death(ending: Ending) -> FailedError:
    if error := ending.exception():
        return FailedError(Failure("error", f"its server died: {one_line(error)}", fatal=True))
    output, status = ending.result()
    last = output.strip().rpartition("\n")[2][:300]
    reason = f"it {how_it_ended(status)}" + (f": {last}" if status >= 0 else "")
    return FailedError(Failure("error", reason, fatal=True))


def _in_background(call: Callable[[], Result]) -> Future[Result]:
    """Not in a pool, whose threads Python waits for after Ctrl-C."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
