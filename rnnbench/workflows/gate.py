"""`compare --measure`: builds two commits or torch versions, and measures them in one run."""

import math
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from asv import util
from asv.plugins.git import Git

from rnnbench.cases.series import Series
from rnnbench.errors import UsageError
from rnnbench.git import ask_git, resolve_commit
from rnnbench.history.accepted import Acceptance
from rnnbench.history.compare import COLUMNS, Comparison, InTurns, compare_sides, require_same_kind
from rnnbench.history.lines import with_setup
from rnnbench.history.load import read_folder
from rnnbench.measure.plan import BASELINE, Plan
from rnnbench.runner import installer
from rnnbench.runner.bench import (
    UnavailableError,
    asv_config,
    open_bench,
    torch_environment,
    working_environment,
)
from rnnbench.runner.environments import outline
from rnnbench.runner.ledger import Ledger
from rnnbench.runner.run import Settings
from rnnbench.runner.source import commit_source, working_source
from rnnbench.store.files import locked
from rnnbench.store.save import Source
from rnnbench.workflows.alternate import Key, alternate

_BLIND = 0.15  # a margin above this and the threshold leaves real slowdowns unseen


@dataclass(frozen=True)
class Question:
    base: str
    head: str
    threshold: float
    accepted: Sequence[Acceptance] = ()


@dataclass(frozen=True)
class _Side:
    env: Any
    source: Source
    ledger: Ledger


def gate(question: Question, plan: Plan, settings: Settings, variants: Sequence[str]) -> Comparison:
    """Where there is code of the user's own, `fused` is measured only if `variants` names it."""
    kind, names = require_same_kind(question.base, question.head), (question.base, question.head)
    if kind == "device":
        raise UsageError(
            "--measure is for commits and torch versions; for devices, `run` and then `compare`"
        )
    if plan.targets and BASELINE not in variants:
        plan = plan.narrowed([s for s in map(Series.parse, plan.series) if s.variant != BASELINE])
    try:
        with ExitStack() as stack:
            if kind == "commit":
                sides = _commit_sides(names, plan, settings, stack)
            else:
                sides = _version_sides(names, plan, settings)
            openers = [partial(open_bench, s.env, plan, s.ledger, settings.timeout) for s in sides]
            paired = alternate(
                openers, settings.metrics, settings.devices_asked_for, question.threshold
            )
    except UnavailableError as error:
        gaps = [
            {"series": series, "metric": "", "why": str(error)}
            for series in plan.series
            if series.endswith("cpu") or settings.devices_asked_for
        ]
        return Comparison(*names, pd.DataFrame(columns=COLUMNS), gaps, question.threshold, True)
    settings.prepare_folder(plan)
    tables = [_stored(side, settings) for side in sides]
    rows, gaps = compare_sides(
        tables[0], tables[1], kind, question.threshold, question.accepted, paired
    )
    return Comparison(
        *names, rows, gaps + _too_noisy(paired, question.threshold), question.threshold, True
    )


def _too_noisy(paired: dict[Key, InTurns], threshold: float) -> list[dict[str, str]]:
    limit = math.log1p(threshold)
    return [
        {
            "series": series,
            "metric": metric,
            "why": "the machine is too noisy to tell (± "
            f"{math.expm1(margin):.0%}); try a quieter one"
            if math.isfinite(margin)
            else "one side died or hung while it was timed in turns",
        }
        for (series, metric), (change, margin, *_) in paired.items()
        if margin > max(_BLIND, limit) and change + margin > limit and change < margin
    ]


def _commit(root: Path, name: str) -> str:
    if ask_git(root, "rev-parse", "--git-dir") is None:
        raise UsageError(
            "this folder is no git repository; to compare versions, write torch=VERSION"
        )
    if commit := resolve_commit(root, name):
        return commit
    if ask_git(root, "rev-parse", "--is-shallow-repository") == "true":
        raise UsageError(
            f"{name} is not in this shallow clone; run `git fetch "
            "--unshallow`, or check out with fetch-depth: 0"
        )
    raise UsageError(f"unknown commit {name}; fetch it, or see `git log --oneline`")


def _commit_sides(
    names: Sequence[str], plan: Plan, settings: Settings, stack: ExitStack
) -> list[_Side]:
    root, sides = settings.root, []
    commits = [_commit(root, name) for name in names]
    top = ask_git(root, "rev-parse", "--show-toplevel") or str(root)
    if not plan.targets and not Path(top, "rnnbench/cases").is_dir():
        raise UsageError(
            "nothing here says what to measure; pass --target and --cell, or run `rnnbench init`"
        )
    if ask_git(root, "status", "--porcelain", "--untracked-files=no"):
        print("rnnbench: uncommitted changes are not measured", file=sys.stderr)
    for commit, place in zip(commits, ("base", "head")):
        conf = asv_config(root, settings.index_url, f"gate/{place}")
        conf.repo_subdir = ask_git(root, "rev-parse", "--show-prefix") or conf.repo_subdir
        if place == "base":  # a second gate here would build other commits under this one's feet
            stack.enter_context(locked(Path(conf.env_dir).parent))
        print(f"Building {commit[:8]}", file=sys.stderr)
        env = torch_environment(conf, pinned_torch(conf))
        try:
            env.install_project(conf, Git(top, top), commit)
        except util.ProcessError as error:
            raise UnavailableError(
                f"{env.build_failure or error}. Fix that, or compare a commit that builds"
            ) from None
        sides.append(_Side(env, commit_source(root, commit), Ledger(outline(env))))
    return sides


def pinned_torch(conf: Any) -> str:
    """The first version in asv's matrix, or else the installed one."""
    versions = conf.matrix.get("req", conf.matrix).get("torch") or [installer.installed_torch()]
    return str(versions if isinstance(versions, str) else versions[0])


def _version_sides(names: Sequence[str], plan: Plan, settings: Settings) -> list[_Side]:
    versions = [name.partition("=")[2] for name in names]
    for version in set(versions) - {"latest"}:
        installer.release(version)
    source, sides = working_source(settings.root, plan, [settings.results]), []
    for version in versions:
        print(f"Preparing torch {version}", file=sys.stderr)
        env = working_environment(settings.root, plan, version, settings.index_url)
        sides.append(_Side(env, source, Ledger(outline(env))))
    return sides


def _stored(side: _Side, settings: Settings) -> pd.DataFrame:
    """Keep a side's results for the dashboard, and return them alone as a table."""
    entries = side.ledger.take_unsaved()
    settings.store(side.env, side.source, entries)
    with tempfile.TemporaryDirectory() as scratch:
        replace(settings, results=Path(scratch)).store(side.env, side.source, entries)
        return with_setup(read_folder(Path(scratch))[0])
