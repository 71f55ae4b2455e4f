"""The two sides of `compare --measure`: commits or versions of a package, each ready to measure."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from asv import util
from asv.plugins.git import Git

from rnnbench.errors import UsageError
from rnnbench.git import ask_git, resolve_commit
from rnnbench.history.table.load import read_folder
from rnnbench.measure.plan import Plan
from rnnbench.runner.builds import (
    UnavailableError,
    asv_config,
    torch_environment,
    working_environment,
)
from rnnbench.runner.environments import Environment, outline
from rnnbench.runner.measurements import Measurements
from rnnbench.runner.packages import Packages, in_words
from rnnbench.runner.run import Settings
from rnnbench.runner.selection import relative_target, require_target
from rnnbench.runner.source import commit_source, working_source
from rnnbench.store.files import locked
from rnnbench.store.save import Source


@dataclass(frozen=True)
class Side:
    env: Environment
    source: Source
    measurements: Measurements


def for_commit(plan: Plan, own: Plan | None, root: Path) -> Plan:
    """With targets as the commit names them. An absolute path would lead to the working tree."""
    targets = {**plan.targets, **(own.targets if own else {})}
    recurrences = {**plan.recurrences, **(own.recurrences if own else {})}
    return replace(
        plan,
        targets={name: relative_target(root, target) for name, target in targets.items()},
        recurrences={name: relative_target(root, cell) for name, cell in recurrences.items()},
    )


def _commit(root: Path, name: str) -> str:
    if ask_git(root, "rev-parse", "--git-dir") is None:
        raise UsageError(
            "this folder is no git repository; to compare versions, write PACKAGE=VERSION"
        )
    if commit := resolve_commit(root, name):
        return commit
    if ask_git(root, "rev-parse", "--is-shallow-repository") == "true":
        raise UsageError(
            f"{name} is not in this shallow clone; run `git fetch --unshallow`, "
            "or check out with fetch-depth: 0"
        )
    raise UsageError(f"unknown commit {name}; fetch it, or see `git log --oneline`")


def commit_sides(
    names: Sequence[str], plan: Plan, settings: Settings, packages: Packages, stack: ExitStack
) -> list[Side]:
    root, sides = settings.root, []
    commits = [_commit(root, name) for name in names]
    top = ask_git(root, "rev-parse", "--show-toplevel") or str(root)
    if not plan.targets and not Path(top, "rnnbench/cases").is_dir():
        raise UsageError(
            "nothing here says what to measure; go to the folder that has asv.conf.json, "
            "pass --target and --cell, or run `rnnbench init`"
        )
    if ask_git(root, "status", "--porcelain", "--untracked-files=no"):
        print("rnnbench: uncommitted changes are not measured", file=sys.stderr)
    for commit, place in zip(commits, ("base", "head")):
        conf = asv_config(root, settings.index_url, f"gate/{place}")
        conf.repo_subdir = ask_git(root, "rev-parse", "--show-prefix") or conf.repo_subdir
        if place == "base":  # a second gate here would build other commits under this one's feet
            stack.enter_context(locked(Path(conf.env_dir).parent))
        print(f"Building {commit[:8]}", file=sys.stderr)
        env = torch_environment(conf, packages)
        try:
            env.install_project(conf, Git(top, top), commit)
        except util.ProcessError as error:
            raise UnavailableError(
                f"{env.build_failure or error}. Fix that, or compare a commit that builds"
            ) from None
        sides.append(Side(env, commit_source(root, commit), Measurements(outline(env))))
    return sides


def version_sides(versions: Sequence[Packages], plan: Plan, settings: Settings) -> list[Side]:
    for target in plan.places:
        require_target(settings.root, target)
    source, sides = working_source(settings.root, plan, [settings.results]), []
    for packages in versions:
        print(f"Preparing {in_words(packages)}", file=sys.stderr)
        env = working_environment(settings.root, plan, packages, settings.index_url)
        sides.append(Side(env, source, Measurements(outline(env))))
    return sides


def stored_table(side: Side, settings: Settings) -> pd.DataFrame:
    """Keep a side's results for the dashboard, and return them alone as a table."""
    if entries := side.measurements.take_unsaved():
        settings.store(side.env, side.source, entries)
    with tempfile.TemporaryDirectory() as scratch:
        replace(settings, results=Path(scratch)).store(side.env, side.source, entries)
        return read_folder(Path(scratch))[0]
