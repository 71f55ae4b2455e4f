"""One environment that is ready to measure the series of a plan."""

import json
import select
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from asv import runner, util
from asv.config import Config

from rnnbench.cases.series import Metric, Series
from rnnbench.measure.plan import Plan, names_file
from rnnbench.measure.tracking import describe
from rnnbench.runner import installer
from rnnbench.runner.asv_private import Benchmark, close_server, run_single
from rnnbench.runner.environments import (
    PACKAGE,
    CurrentEnvironment,
    Environment,
    TorchEnvironment,
    launch_method,
)
from rnnbench.runner.measurements import Measurements
from rnnbench.runner.needs import copy_sources, has_needs, install_needs, requires_itself
from rnnbench.store.entries import Measurement
from rnnbench.store.files import keep_out_of_git, locked
from rnnbench.store.location import read_config


class UnavailableError(Exception):
    """An environment can't be made or started. The others can still run."""


@dataclass(frozen=True)
class Bench:
    plan: Plan
    measurements: Measurements
    server: runner.Spawner
    timeout: float
    scratch: Path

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
    env: Environment, plan: Plan, measurements: Measurements, timeout: float
) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="rnnbench-", ignore_cleanup_errors=True) as scratch:
        Path(scratch, "plan.json").write_text(json.dumps(asdict(plan)))
        env.variables["RNNBENCH_SCRATCH"] = scratch
        server = runner.get_spawner(env, PACKAGE / "runner" / "planned", launch_method())
        try:
            started, output = server.preimport()
            if not started or "Traceback" in output:
                raise UnavailableError(
                    f"{env.name} does not start: {output.strip().splitlines()[-1]}"
                )
            yield Bench(plan, measurements, server, timeout, Path(scratch))
        except util.UserError as error:
            if server.interrupted:  # asv turns Ctrl-C into this
                raise KeyboardInterrupt from None
            raise UnavailableError(f"the server of {env.name} died: {error}") from None
        finally:
            close_server(server)


def asv_config(root: Path, index_url: str | None, place: str) -> Config:
    """The project's configuration, with environments in a `place` of their own: plain asv may be
    installing commits into the usual one.
    """
    given = read_config(root)
    conf = Config.from_json({"repo": ".", "project": "project", "env_dir": ".asv/env", **given})
    keep_out_of_git(root / (".asv" if conf.env_dir.startswith(".asv/") else conf.env_dir))
    conf.env_dir = str(root / conf.env_dir / place)
    conf.index_url = index_url
    return conf


def torch_environment(conf: Config, version: str) -> TorchEnvironment:
    try:
        version = installer.newest_torch(conf.index_url) if version == "latest" else version
        env = TorchEnvironment(conf, installer.current_python(), {"torch": version}, {})
        env.create()
    except (util.UserError, installer.InstallError) as error:
        raise UnavailableError(str(error)) from None
    return env


def working_environment(
    root: Path, plan: Plan, version: str | None, index_url: str | None
) -> Environment:
    """An environment that measures the working tree: this one, or one with another torch."""
    at_hand = (
        version not in (None, "latest") and not index_url and installer.is_at_hand(str(version))
    )
    needy = bool(plan.targets) and (has_needs(root) or _is_built(root, plan))
    env: Any = None
    if version and (needy or not at_hand):  # what a project needs is never installed here
        try:
            env = torch_environment(asv_config(root, index_url, "working"), version)
        except UnavailableError as error:
            if not at_hand:
                raise
            print(f"rnnbench: using the packages at hand, since it {error}", file=sys.stderr)
    built = bool(env and plan.targets) and _provide(env.folder, root, plan, str(version))
    env = env or CurrentEnvironment(version)
    env.variables |= {
        "RNNBENCH_PACKAGE": str(PACKAGE),
        "RNNBENCH_ROOT": str(root),
        "RNNBENCH_INSTALLED": "1" * built,
    }
    return env


def _is_built(root: Path, plan: Plan) -> bool:
    """Whether the project itself is, as one that may hold an extension has to be for each torch."""
    by_module = any(":" in target and not names_file(target) for target in plan.targets.values())
    return (by_module and (root / "setup.py").exists()) or requires_itself(root)


def _provide(folder: Path, root: Path, plan: Plan, version: str) -> bool:
    """Install what the working tree needs. Returns whether the project itself was built."""
    built = _is_built(root, plan)
    try:
        with locked(folder):  # shards may share it
            if built:
                copy_sources(root, folder / "sources")
            install_needs(folder, folder / "sources" if built else root, with_project=built)
    except installer.InstallError as error:
        what = "the project or a dependency" if built else "a dependency"
        raise UnavailableError(f"{what} does not install beside torch {version}: {error}") from None
    return built
