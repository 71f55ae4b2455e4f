"""A build whose server is running, and measures the series of its plan."""

import copy
import select
import socket
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

from asv import runner, util

from rnnbench.cases.series import Metric, Series
from rnnbench.measure.plan import Plan
from rnnbench.measure.tracking import describe
from rnnbench.runner.asv_private import Benchmark, close_server, run_single
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.environments import (
    PACKAGE,
    launch_method,
    outline,
)
from rnnbench.runner.measurements import Measurements
from rnnbench.store.entries import Measurement

_LONGEST_TEMPORARY = 70  # bytes of the folder's path: a socket's whole path may have about 100


@dataclass(frozen=True)
class Bench:
    build: Build
    measurements: Measurements
    server: runner.Spawner
    timeout: float
    scratch: Path

    @property
    def plan(self) -> Plan:
        return self.build.plan

    def measure(self, metric: Metric, series: str) -> Measurement:
        return self.measurements.measure(metric, *self._address(metric, series))

    def present(self) -> list[str]:
        """The plan's series, less those on a GPU that isn't here."""
        for series in {Series.parse(s).device: s for s in reversed(self.plan.series)}.values():
            if Series.parse(series).device != "cpu":
                self.measurements.judge(*self._address("drift", series))
        return [
            s for s in self.plan.series if Series.parse(s).device not in self.measurements.absent
        ]

    @contextmanager
    def turns(self, series: str) -> Iterator[Callable[[str], float]]:
        """Starts a process for the series, and yields a function that has it time one step."""
        benchmark, server, index = self._address("train_time", series)
        benchmark |= {"name": "rnn.track_turns", "timeout": 10 * self.timeout}
        address = self.scratch / "turns"
        address.unlink(missing_ok=True)
        options = {"profile": False, "extra_params": {}, "cwd": None}
        child = Thread(
            target=run_single, args=(benchmark, server, index), kwargs=options, daemon=True
        )
        with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
            child.start()
            while not select.select([listener], [], [], 0.1)[0]:
                if not child.is_alive():
                    raise OSError(f"{series} ended before its first turn")
            with listener.accept()[0] as connection, connection.makefile() as answers:
                connection.settimeout(self.timeout)

                def turn(metric: str) -> float:
                    connection.sendall(f"{metric}\n".encode())
                    return float(answers.readline())

                yield turn
        child.join()

    def _address(self, metric: Metric, series: str) -> tuple[Benchmark, runner.Spawner, int]:
        benchmark = describe(self.plan, metric) | {"timeout": self.timeout}
        return benchmark, self.server, self.plan.series.index(series)


@contextmanager
def open_bench(
    build: Build, timeout: float, measurements: Measurements | None = None
) -> Iterator[Bench]:
    if len(tempfile.gettempdirb()) > _LONGEST_TEMPORARY:
        tempfile.tempdir = "/tmp"
    env, measurements = copy.copy(build.env), measurements or Measurements(outline(build.env))
    with tempfile.TemporaryDirectory(prefix="rnnbench-", ignore_cleanup_errors=True) as scratch:
        Path(scratch, "plan.json").write_text(build.plan.to_json())
        env.variables = {**env.variables, "RNNBENCH_SCRATCH": scratch}
        try:
            server = runner.get_spawner(env, PACKAGE / "runner" / "planned", launch_method())
        except RuntimeError as error:
            raise UnavailableError(f"{env.name} does not start: {error}") from None
        try:
            started, output = server.preimport()
            if not started or "Traceback" in output:
                raise UnavailableError(
                    f"{env.name} does not start: {output.strip().splitlines()[-1]}"
                )
            yield Bench(build, measurements, server, timeout, Path(scratch))
        except util.UserError as error:
            if server.interrupted:  # asv turns Ctrl-C into this
                raise KeyboardInterrupt from None
            raise UnavailableError(f"the server of {env.name} died: {error}") from None
        finally:
            close_server(server)


@contextmanager
def open_together(*benches: AbstractContextManager[Bench]) -> Iterator[list[Bench]]:
    """Each waits seconds for its torch to load."""
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            opened = list(pool.map(stack.enter_context, benches))
        yield opened
