"""Builds the working tree, with the packages that were asked for."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from asv import util
from asv.config import Config
from asv.environment import get_env_name

from rnnbench.git import top_of
from rnnbench.measure.plan import Plan, Project, names_file
from rnnbench.runner.builds import declared, installer, releases, torches
from rnnbench.runner.builds.build import (
    PACKAGE,
    Build,
    Environment,
    Packages,
    UnavailableError,
    torch_in,
)
from rnnbench.runner.builds.checkout import copy_sources
from rnnbench.runner.builds.environments import TorchEnvironment
from rnnbench.runner.builds.packages import in_words
from rnnbench.runner.server import inherited_search_path
from rnnbench.store.files import keep_out_of_git, locked
from rnnbench.store.location import read_config
from rnnbench.store.save import Source


def asv_config(root: Path, index_url: str | None, place: str) -> Config:
    """The project's configuration, with environments in a `place` of their own: plain asv may be
    installing commits into the usual one.
    """
    given = read_config(root)
    conf = Config.from_json({"repo": ".", "project": "project", "env_dir": ".asv/env", **given})
    keep_out_of_git(root / (".asv" if conf.env_dir.startswith(".asv/") else conf.env_dir))
    conf.env_dir = str(root / conf.env_dir / place)
    conf.index_url, conf.allowed_pythons = index_url, declared.pythons_for(root)
    return conf


def resolved(packages: Packages, index_url: str | None) -> Packages:
    """With a version in place of each `latest`."""
    try:
        return {
            name: releases.find(name, index_url if name == "torch" else None)
            if version == "latest"
            else version
            for name, version in packages.items()
        }
    except installer.InstallError as error:
        raise UnavailableError(f"can't install {in_words(packages)}: {error}") from None


def torch_environment(conf: Config, packages: Packages) -> TorchEnvironment:
    packages = resolved(packages, conf.index_url)
    try:
        env = TorchEnvironment(conf, installer.current_python(), packages, {})
        env.create()
    except util.UserError as error:
        raise UnavailableError(str(error)) from None
    return env


def current_environment(root: Path, packages: Packages) -> Environment:
    """This interpreter. Unlike asv's `existing`, its name holds torch's version and not a path.

    Where it stands in for the environment of a named torch, it takes that one's name.
    """
    if (torch := packages.get("torch")) and (torch == "latest" or not torches.is_at_hand(torch)):
        raise UnavailableError(f"torch {torch} is not at hand; drop --existing")
    python, kind = installer.current_python(), TorchEnvironment.tool_name if torch else "existing"
    wanted = {"torch": torch_in(sys.path) or torches.installed_torch(), **resolved(packages, None)}
    name = get_env_name(kind, python, wanted, {})
    first = _added_packages(root, name, {n: v for n, v in wanted.items() if n != "torch"})
    variables = {"PYTHONPATH": os.pathsep.join([*first, *inherited_search_path()])}
    return Environment(
        name, python, wanted, sys.executable, [*first, *sys.path], variables, at_hand=True
    )


def _added_packages(root: Path, name: str, pins: Packages) -> list[str]:
    """They go into a folder that is searched first. The environment itself stays as it is."""
    if not pins:
        return []
    folder = Path(asv_config(root, None, "packages").env_dir, name)
    with locked(folder.parent):
        if not (done := folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            without = sorted({"torch", "numpy"} - pins.keys())
            # Where Python may write no bytecode, each round would compile these packages anew.
            options = ("--target", folder, "--compile-bytecode")
            try:
                releases.install_pinned(Path(sys.executable), pins, *options, without=without)
            except installer.InstallError as error:
                raise UnavailableError(f"can't install {in_words(pins)}: {error}") from None
            done.touch()
    return [str(folder)]


@dataclass(frozen=True)
class WorkingTree:
    root: Path
    source: Source
    index_url: str | None = None
    existing: bool = False  # the packages at hand serve, and nothing is built
    threads: int = 1

    def build(self, plan: Plan, packages: Packages) -> Build:
        """In this environment, or in one with another torch."""
        if packages:
            print(f"Preparing {in_words(packages)}", file=sys.stderr)
        project = Project(str(self.root), str(top_of(self.root) or self.root))
        try:
            if built := self._own_environment(plan, packages):
                installed = bool(plan.targets) and self._provide(built, plan, Path(project.top))
                env = replace(built.described(), rnnbench=PACKAGE)
                project = replace(project, installed=installed)
            else:
                env = current_environment(self.root, packages)
        except installer.InstallError as error:
            raise UnavailableError(
                f"the project or a dependency does not install beside {in_words(packages)}: {error}"
            ) from None
        return Build(env.on_threads(self.threads), self.source, plan, project, is_working_tree=True)

    def _own_environment(self, plan: Plan, packages: Packages) -> TorchEnvironment | None:
        if self.existing or not (torch := packages.get("torch")):
            return None
        at_hand = torch != "latest" and not self.index_url and torches.is_at_hand(torch)
        # A project's needs are never put among the packages at hand.
        if at_hand and not (plan.targets and (declared.has_needs(self.root) or self._builds(plan))):
            return None
        try:
            return torch_environment(asv_config(self.root, self.index_url, "working"), packages)
        except UnavailableError as error:
            if not at_hand:
                raise
            print(f"rnnbench: using the packages at hand, since it {error}", file=sys.stderr)
            return None

    def _builds(self, plan: Plan) -> bool:
        """Whether the project itself is built, as one that may hold an extension has to be."""
        is_required = self.root.resolve() in declared.required_folders(self.root)
        by_module = not all(map(names_file, plan.places))
        return (by_module and (self.root / "setup.py").exists()) or is_required

    def _provide(self, env: TorchEnvironment, plan: Plan, top: Path) -> bool:
        """Install what the working tree needs. Returns whether the project itself was built."""
        root, builds = self.root, self._builds(plan)
        with locked(env.folder):  # shards may share it
            if builds or declared.may_build_in_place(root, top):
                copy_sources(top, copy := env.folder / "sources")
                root = copy / root.resolve().relative_to(top.resolve())
            env.installation(root).install(builds)
        return builds
