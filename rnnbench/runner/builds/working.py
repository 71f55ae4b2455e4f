"""Gets an environment ready for the working tree, with the packages that were asked for."""

import sys
from pathlib import Path

from asv import util
from asv.config import Config

from rnnbench.measure.plan import Plan, names_file
from rnnbench.runner.builds import installer
from rnnbench.runner.builds.build import UnavailableError
from rnnbench.runner.builds.environments import (
    PACKAGE,
    CurrentEnvironment,
    Environment,
    TorchEnvironment,
)
from rnnbench.runner.builds.needs import copy_sources, has_needs, install_needs, requires_itself
from rnnbench.runner.builds.packages import Packages, in_words
from rnnbench.store.files import keep_out_of_git, locked
from rnnbench.store.location import read_config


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


def _resolved(packages: Packages, index_url: str | None) -> Packages:
    """With a version in place of each `latest`."""
    try:
        return {
            name: installer.newest(name, index_url if name == "torch" else None)
            if version == "latest"
            else version
            for name, version in packages.items()
        }
    except installer.InstallError as error:
        raise UnavailableError(f"can't install {in_words(packages)}: {error}") from None


def torch_environment(conf: Config, packages: Packages) -> TorchEnvironment:
    packages = _resolved(packages, conf.index_url)
    try:
        env = TorchEnvironment(conf, installer.current_python(), packages, {})
        env.create()
    except util.UserError as error:
        raise UnavailableError(str(error)) from None
    return env


def current_environment(root: Path, packages: Packages) -> CurrentEnvironment:
    env = CurrentEnvironment(_resolved(packages, None))
    if packages.keys() - {"torch"}:
        try:
            env.add_packages(Path(asv_config(root, None, "packages").env_dir))
        except installer.InstallError as error:
            raise UnavailableError(f"can't install {in_words(packages)}: {error}") from None
    return env


def working_environment(
    root: Path, plan: Plan, packages: Packages, index_url: str | None, existing: bool = False
) -> Environment:
    """An environment that measures the working tree: this one, or one with another torch."""
    torch = packages.get("torch", "")
    at_hand = torch not in ("", "latest") and not index_url and installer.is_at_hand(torch)
    needy = bool(plan.targets) and (has_needs(root) or _is_built(root, plan))
    own = None
    if existing and torch and not at_hand:
        raise UnavailableError(f"torch {torch} is not at hand; drop --existing")
    if torch and not existing and (needy or not at_hand):  # its needs are never put here
        try:
            own = torch_environment(asv_config(root, index_url, "working"), packages)
        except UnavailableError as error:
            if not at_hand:
                raise
            print(f"rnnbench: using the packages at hand, since it {error}", file=sys.stderr)
    built = own is not None and bool(plan.targets) and _provide(own, root, plan)
    env = own or current_environment(root, packages)
    env.variables |= {
        "RNNBENCH_PACKAGE": str(PACKAGE),
        "RNNBENCH_ROOT": str(root),
        "RNNBENCH_INSTALLED": "1" * built,
    }
    return env


def _is_built(root: Path, plan: Plan) -> bool:
    """Whether the project itself is, as one that may hold an extension has to be for each torch."""
    by_module = not all(map(names_file, plan.places))
    return (by_module and (root / "setup.py").exists()) or requires_itself(root)


def _provide(env: TorchEnvironment, root: Path, plan: Plan) -> bool:
    """Install what the working tree needs. Returns whether the project itself was built."""
    built, folder = _is_built(root, plan), env.folder
    try:
        with locked(folder):  # shards may share it
            if built:
                copy_sources(root, folder / "sources")
            install_needs(folder, folder / "sources" if built else root, built, env.pins)
    except installer.InstallError as error:
        what = "the project or a dependency" if built else "a dependency"
        raise UnavailableError(
            f"{what} does not install beside {in_words(env.pins)}: {error}"
        ) from None
    return built
