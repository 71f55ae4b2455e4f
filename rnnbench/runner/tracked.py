"""What two commits track, so that the gate misses nothing that the working tree doesn't list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git, resolve_commit
from rnnbench.measure.plan import Places, Plan
from rnnbench.runner.builds.checkout import files_at
from rnnbench.runner.selection import project_benchmarks
from rnnbench.store.location import CONFIG_NAMES, read_config


def tracked_at(root: Path, name: str) -> Plan | None:
    """The plan in a commit's own benchmark file, where `name` is a commit that has one."""
    if (commit := resolve_commit(root, name)) is None:
        return None
    folder = "."
    try:
        with files_at(root, commit, CONFIG_NAMES) as files:
            folder = read_config(files).get("benchmark_dir", "benchmarks")
        with files_at(root, commit, [*CONFIG_NAMES, folder]) as files:
            return project_benchmarks(files)
    except UsageError as error:
        trees = {
            ask_git(root, "rev-parse", f"{revision}:./{folder}") for revision in (commit, "HEAD")
        }
        if len(trees) == 1 and not ask_git(root, "status", "--porcelain", "--", folder):
            return None  # the same file is read in the working tree, beside all that it needs
        raise UsageError(f"in {name}, {error}. Fix that, or pass --target and --cell") from None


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
        present[-1].thresholds,
        present[-1].budgets,
        present[-1].seq_lens,
        {name: places for plan in present for name, places in plan.model_variants.items()},
    )


def as_named_by(plan: Plan, tracked: Plan | None) -> Plan:
    """With the targets where a commit's `own` benchmark file says that they are."""
    if tracked is None:
        return plan
    targets, recurrences = (
        {**plan.targets, **tracked.targets},
        {**plan.recurrences, **tracked.recurrences},
    )
    variants = {**plan.model_variants, **tracked.model_variants}
    return replace(plan, targets=targets, recurrences=recurrences, model_variants=variants)


def also_as_named_by(plan: Plan, old: Plan | None) -> Plan:
    """For the commits since an `old` one, among which a target may have moved."""

    def both(now: Mapping[str, Places], then: Mapping[str, Places]) -> dict[str, Places]:
        return {name: tuple(dict.fromkeys([*now[name], *then.get(name, ())])) for name in now}

    if old is None:
        return plan
    targets, recurrences = both(plan.targets, old.targets), both(plan.recurrences, old.recurrences)
    return replace(plan, targets=targets, recurrences=recurrences)
