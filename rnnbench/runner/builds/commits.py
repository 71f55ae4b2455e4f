"""Builds commits, beside the working tree and without touching it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from asv import util
from asv.config import Config
from asv.plugins.git import Git

from rnnbench.errors import UsageError
from rnnbench.git import ask_git
from rnnbench.measure.plan import Plan
from rnnbench.runner.builds.build import BrokenCommitError, Build
from rnnbench.runner.builds.environments import Environment, TorchEnvironment
from rnnbench.runner.builds.packages import Packages, first_in_matrix
from rnnbench.runner.builds.source import commit_source, relative_target, target_file
from rnnbench.runner.builds.working import (
    asv_config,
    torch_environment,
    working_environment,
)
from rnnbench.store.files import locked
from rnnbench.store.location import read_config


@dataclass(frozen=True)
class Commits:
    root: Path  # the project's folder in the working tree
    index_url: str | None = None
    existing: bool = False  # the packages at hand serve, and nothing is built
    lending: bool = True  # a target's file that a commit lacks comes from the working tree

    @property
    def top(self) -> Path:
        return Path(ask_git(self.root, "rev-parse", "--show-toplevel") or self.root)

    def require_subject(self, plan: Plan) -> None:
        if not plan.targets and not (self.top / "rnnbench/cases").is_dir():
            raise UsageError(
                "nothing here says what to measure; go to the folder that has asv.conf.json, "
                "pass --target and --cell, or run `rnnbench init`"
            )

    def with_matrix(self, packages: Packages) -> Packages:
        """What isn't given is the first version in asv.conf.json, or else the one at hand."""
        if self.existing:
            return packages
        conf = Config.from_json({"repo": ".", **read_config(self.root)})
        return {**first_in_matrix(conf), **packages}

    def environment(self, packages: Packages, place: str) -> Environment:
        if self.existing:
            return working_environment(self.root, Plan([]), packages, None, existing=True)
        conf = asv_config(self.root, self.index_url, place)
        conf.repo_subdir = ask_git(self.root, "rev-parse", "--show-prefix") or conf.repo_subdir
        return torch_environment(conf, packages)

    @contextmanager
    def build(self, commit: str, plan: Plan, packages: Packages, place: str) -> Iterator[Build]:
        """Builds that are alive together have places of their own."""
        plan = replace(  # an absolute path would lead to the working tree
            plan,
            targets={name: relative_target(self.root, t) for name, t in plan.targets.items()},
            recurrences={n: relative_target(self.root, r) for n, r in plan.recurrences.items()},
        )
        build = Build(
            env := self.environment(packages, place), commit_source(self.root, commit), plan
        )
        with ExitStack() as stack:
            try:
                if isinstance(env, TorchEnvironment):
                    # A second run here would build other commits under this one's feet.
                    stack.enter_context(locked(env.folder))
                    env.install_commit(self._repo(), commit, lambda: self._lend(plan, env.checkout))
                else:
                    scratch = tempfile.TemporaryDirectory(
                        prefix="rnnbench-", ignore_cleanup_errors=True
                    )
                    self._check_out(build, Path(stack.enter_context(scratch), "checkout").resolve())
            except util.ProcessError as error:
                reason = (
                    getattr(env, "build_failure", "") or f"can't check out {commit[:8]}: {error}"
                )
                raise BrokenCommitError(reason, build) from None
            yield build

    def _check_out(self, build: Build, folder: Path) -> None:
        self._repo().checkout(str(folder), build.source.commit)
        root = folder / self.root.resolve().relative_to(self.top)
        self._lend(build.plan, root)
        build.env.variables["RNNBENCH_ROOT"] = str(root)
        build.env.variables["RNNBENCH_CHECKOUT"] = os.pathsep.join(map(str, [self.top, folder]))
        if not build.plan.targets:  # rnnbench's own commit
            build.env.variables["RNNBENCH_PACKAGE"] = str(folder / "rnnbench")

    def _repo(self) -> Git:
        return Git(str(self.top), str(self.top))

    def _lend(self, plan: Plan, checkout: Path) -> None:
        for target in plan.places if self.lending else ():
            if (own := target_file(self.root, target)) and not target_file(checkout, target):
                copy = checkout / own.relative_to(self.root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(own, copy)


def say_if_dirty(root: Path) -> None:
    if ask_git(root, "status", "--porcelain", "--untracked-files=no"):
        print("rnnbench: uncommitted changes are not measured", file=sys.stderr)
