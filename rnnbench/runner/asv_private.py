"""All that touches asv's private parts, for which asv's version is pinned."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from asv import runner
from asv.benchmarks import Benchmarks
from asv.commands import find as find_command
from asv.commands import run as run_command
from asv.commands.setup import Setup
from asv.config import Config
from asv.environment import Environment
from asv.results import Results

Benchmark = dict[str, Any]  # as asv's discovery lists it

# asv's own, kept before `replace_parts` changes them.
run_single: Callable[..., runner.BenchmarkResult] = runner._run_benchmark_single_param
save_results, result_value = Results.save, Results.get_result_value
set_up = Setup.perform_setup


def replace_parts(**own: Callable[..., Any]) -> None:
    """asv has no hooks for what the plugin does."""
    run_command.run_benchmarks = find_command.run_benchmarks = own["run_benchmarks"]
    run_command.skip_benchmarks = own["skip_benchmarks"]
    runner._run_benchmark_single_param = own["run_single"]
    Results.save, Results.get_result_value = own["save_results"], own["result_value"]
    Benchmarks.save = own["save_benchmarks"]
    Setup.perform_setup = staticmethod(own["set_up"])


def all_benchmarks(benchmarks: Benchmarks) -> dict[str, Benchmark]:
    """Also those that `--bench` leaves out."""
    return dict(benchmarks._all_benchmarks)


def results_dir(benchmarks: Benchmarks) -> Path:
    return Path(benchmarks._conf.results_dir)


def file_name(results: Results) -> Path:
    return Path(results._filename)


def close_server(server: runner.Spawner) -> None:
    server.interrupt()  # or it would print what it said while closing
    server.close()
    if isinstance(server, runner.ForkServer):
        server.server_proc.stdin.close()


class AsvEnvironment(Environment):
    """asv's base class, with public names for what a subclass needs."""

    matches_python_fallback = False

    def __init__(
        self, conf: Config, python: str, requirements: Mapping[str, str], tagged_env_vars: Any
    ) -> None:
        self._requirements = dict(requirements)  # asv asks for the name before it sets them
        conf = copy.copy(conf)
        conf.env_dir = os.path.abspath(conf.env_dir)
        # asv reads the current folder's pyproject.toml here, for nothing, and dies of a broken one.
        with chdir(Path(__file__).parent):
            super().__init__(conf, python, self._requirements, tagged_env_vars)
        self._global_env_vars["ASV_CONF_DIR"] = os.getcwd()
        self.folder = Path(self._path)
        self.checkout = Path(self._build_root, self._repo_subdir)

    @property
    def asv_variables(self) -> dict[str, str]:
        return dict(self._global_env_vars)

    def note_installed(self, commit: str | None) -> None:
        self._set_installed_commit_hash(commit)

    def fill(self) -> None:
        """Make the environment in `folder`."""
        raise NotImplementedError

    def _setup(self) -> None:
        self.fill()
