"""What two commits track, so that the gate misses nothing that the working tree doesn't list."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git, resolve_commit
from rnnbench.measure.plan import Plan
from rnnbench.runner.selection import project_benchmarks
from rnnbench.store.location import CONFIG_NAMES, read_config


def tracked_at(root: Path, name: str) -> Plan | None:
    """The plan in a commit's own benchmark file, where `name` is a commit that has one."""
    if (commit := resolve_commit(root, name)) is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        copy, folder = Path(scratch), "."
        try:
            _extract(root, commit, CONFIG_NAMES, copy)
            folder = read_config(copy).get("benchmark_dir", "benchmarks")
            _extract(root, commit, [folder], copy)
            return project_benchmarks(copy)
        except UsageError as error:
            if ask_git(root, "diff", "--quiet", commit, "--", folder) is not None:
                return None  # the same file is read in the working tree, beside all that it needs
            raise UsageError(f"in {name}, {error}. Fix that, or pass --target and --cell") from None


def _extract(root: Path, commit: str, paths: Sequence[str], into: Path) -> None:
    listed = ask_git(root, "ls-tree", "-r", "-z", "--name-only", commit, "--", *paths) or ""
    for name in listed.split("\0"):
        if name.endswith((".py", *CONFIG_NAMES)) and ".." not in Path(name).parts:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_text(ask_git(root, "show", f"{commit}:./{name}") or "", "utf-8")


def joined(plans: Sequence[Plan | None]) -> Plan | None:
    """Every series of every plan. Where two define one name, the later one holds."""
    if not (present := [plan for plan in plans if plan]):
        return None
    return Plan(
        list(dict.fromkeys(series for plan in reversed(present) for series in plan.series)),
        {name: target for plan in present for name, target in plan.targets.items()},
        {name: shape for plan in present for name, shape in plan.workloads.items()},
        {name: cell for plan in present for name, cell in plan.recurrences.items()},
        any(plan.interpret_triton for plan in present),
        present[-1].skip,
        present[-1].also,
    )


def as_named_by(plan: Plan, own: Plan | None) -> Plan:
    """With the targets where a commit's `own` benchmark file says that they are."""
    if own is None:
        return plan
    targets, recurrences = {**plan.targets, **own.targets}, {**plan.recurrences, **own.recurrences}
    return replace(plan, targets=targets, recurrences=recurrences)
