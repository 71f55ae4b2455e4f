"""Builds commits, beside the working tree and without touching it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from asv.config import Config

from rnnbench.errors import UsageError
from rnnbench.git import GitError, ask_git, resolve_commit, top_of
from rnnbench.measure.plan import Plan, Project
from rnnbench.runner.builds import declared
from rnnbench.runner.builds.build import Build, Environment, Packages, name_on
from rnnbench.runner.builds.checkout import check_out, files_at, passing_folder
from rnnbench.runner.builds.environments import TorchEnvironment
from rnnbench.runner.builds.installer import InstallError
from rnnbench.runner.builds.lending import lend
from rnnbench.runner.builds.packages import first_in_matrix
from rnnbench.runner.builds.source import commit_source, is_of_rnnbench, relative_target
from rnnbench.runner.builds.working import asv_config, current_environment, torch_environment
from rnnbench.store.files import locked
from rnnbench.store.location import read_config
from rnnbench.store.save import result_name


@dataclass(frozen=True)
class Commits:
    root: Path  # the project's folder in the working tree
    index_url: str | None = None
    existing: bool = False  # the packages at hand serve, and nothing is built
    threads: int = 1

    @property
    def top(self) -> Path:
        return top_of(self.root) or self.root

    def require_subject(self, plan: Plan) -> None:
        if not plan.targets and not is_of_rnnbench(self.top):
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

    def unbuilt(self, commit: str, plan: Plan, packages: Packages, place: str) -> "Unbuilt":
        """Its environment is made. Builds that are alive together have places of their own."""
        # An absolute path would lead to the working tree.
        plan = plan.with_places(lambda target: relative_target(self.root, target))
        if self.existing:
            return Unbuilt(self, commit, plan, current_environment(self.root, packages))
        conf = asv_config(self.root, self.index_url, place)
        conf.repo_subdir = ask_git(self.root, "rev-parse", "--show-prefix") or conf.repo_subdir
        with files_at(self.root, commit, declared.FILES) as files:
            conf.allowed_pythons = declared.pythons_for(files, self.root)
        return Unbuilt(self, commit, plan, torch_environment(conf, packages))


@dataclass(frozen=True)
class Unbuilt:
    commits: Commits
    commit: str
    plan: Plan
    env: Environment | TorchEnvironment

    @property
    def name(self) -> str:
        return result_name(self.commit, name_on(self.env.name, self.commits.threads))

    @contextmanager
    def built(self, preferred: Packages | None = None) -> Iterator[Build]:
        """`preferred` are versions to take where the commit leaves the choice."""
        if isinstance(self.env, TorchEnvironment):
            with locked(self.env.folder):  # another run would build its commits under our feet
                yield self._installed(self.env, preferred or {})
        else:
            home = Path(asv_config(self.commits.root, None, "checkouts").env_dir)
            with passing_folder(home) as folder:
                yield self._checked_out(self.env, folder / "project")

    def _installed(self, env: TorchEnvironment, preferred: Packages) -> Build:
        env.note_installed(None)
        build = self._in_checkout(env.described(), env.checkout_top, env.checkout)
        try:
            if not build.failure:
                installed = env.install_checkout(preferred)
                build.project = replace(build.project, installed=installed)
        except InstallError as error:
            build.failure = f"commit {self.commit[:8]} does not build or install: {error}"
        return build

    def _checked_out(self, env: Environment, folder: Path) -> Build:
        top = self.commits.top
        env = env if self.plan.targets else replace(env, rnnbench=folder / "rnnbench")
        build = self._in_checkout(
            env, folder, folder / self.commits.root.resolve().relative_to(top)
        )
        build.project = replace(build.project, in_place_of=str(top))
        return build

    def _in_checkout(self, env: Environment, top: Path, root: Path) -> Build:
        home = self.commits.root
        project = Project(str(root), str(top), is_past=is_past(home, self.commit))
        env = env.on_threads(self.commits.threads)
        build = Build(env, commit_source(home, self.commit), self.plan, project)
        try:
            repository = check_out(self.commits.top, self.commit, top)
            build.project = replace(project, lent=lend(self.plan, home, root, repository))
        except GitError as error:
            build.failure = f"can't check out {self.commit[:8]}: {error}"
        return build


def is_past(root: Path, commit: str) -> bool:
    return commit != resolve_commit(root, "HEAD")


def say_if_dirty(root: Path) -> None:
    if ask_git(root, "status", "--porcelain", "--no-renames", "--untracked-files=no"):
        print("rnnbench: uncommitted changes are not measured", file=sys.stderr)
