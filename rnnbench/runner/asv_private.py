"""All that touches asv's private parts, for which asv's version is pinned."""

import copy
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv import runner
from asv.benchmarks import Benchmarks
from asv.commands import find as find_command
from asv.commands import run as run_command
from asv.commands.setup import Setup
from asv.config import Config
from asv.environment import Environment
from asv.repo import Repo
from asv.results import Results

from rnnbench.runner.builds import build, installer
from rnnbench.runner.server import inherited_search_path

Benchmark = dict[str, Any]  # as asv's discovery lists it

# asv's own, kept before `replace_parts` changes them.
run_single: Callable[..., runner.BenchmarkResult] = runner._run_benchmark_single_param
load_results, save_results, result_value = Results.load_data, Results.save, Results.get_result_value
set_up = Setup.perform_setup


def replace_parts(**own: Callable[..., Any]) -> None:
    """asv has no hooks for what the plugin does."""
    run_command.run_benchmarks = find_command.run_benchmarks = own["run_benchmarks"]
    run_command.skip_benchmarks = own["skip_benchmarks"]
    runner._run_benchmark_single_param = own["run_single"]
    Results.save, Results.get_result_value = own["save_results"], own["result_value"]
    Results.load_data = own["load_results"]
    Benchmarks.save = own["save_benchmarks"]
    Setup.perform_setup = staticmethod(own["set_up"])


def all_benchmarks(benchmarks: Benchmarks) -> dict[str, Benchmark]:
    """Also those that `--bench` leaves out."""
    return dict(benchmarks._all_benchmarks)


def results_dir(benchmarks: Benchmarks) -> Path:
    return Path(benchmarks._conf.results_dir)


def file_name(results: Results) -> Path:
    return Path(results._filename)


def repository_folder(repo: Repo) -> Path:
    return Path(repo._path)


def checkout_of(env: Environment) -> tuple[Path, Path]:
    """Its top, and the project's folder in it."""
    return Path(env._build_root).absolute(), Path(env._build_root, env._repo_subdir).absolute()


def described(env: Environment) -> build.Environment:
    """Any of asv's environments."""
    if isinstance(env, AsvEnvironment):
        return env.described()
    if env.can_install_project():
        described_here = _of_folder(env)
        is_installed = env._global_env_vars.get("ASV_PROJECT") == "rnnbench"
        return replace(described_here, rnnbench=None) if is_installed else described_here
    variables = {"PYTHONPATH": os.pathsep.join(inherited_search_path())}
    search_path = sys.path if env._executable == sys.executable else []
    facts = env._executable, search_path, variables, env.env_vars
    return build.Environment(env.name, env.python, {}, *facts, at_hand=True)


def _of_folder(env: Environment) -> build.Environment:
    folder = Path(env._path).absolute()
    path = os.pathsep.join([str(folder / "bin"), os.environ.get("PATH", "")])
    return build.Environment(
        env.name,
        env.python,
        env.requirements,
        str(folder / "bin/python"),
        installer.search_path(folder),
        {**env._global_env_vars, "PATH": path},
        env.env_vars,
    )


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
        self.checkout_top, self.checkout = checkout_of(self)

    def described(self) -> build.Environment:
        return _of_folder(self)

    def note_checked_out(self, commit: str) -> None:
        """For a project's other benchmarks, which get these as ASV_COMMIT and ASV_BUILD_DIR."""
        self._set_commit_hash(commit)
        self._set_build_dirs(str(self.checkout), None)

    def note_installed(self, commit: str | None) -> None:
        self._set_installed_commit_hash(commit)

    def fill(self) -> None:
        """Make the environment in `folder`."""
        raise NotImplementedError

    def _setup(self) -> None:
        self.fill()
