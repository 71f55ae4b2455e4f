"""Gives each time its ratio to its series' baseline, from turns with an earlier build."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from rnnbench.cases.series import Series
from rnnbench.errors import UsageError
from rnnbench.git import resolve_commit
from rnnbench.history.change.noise import APART, sigmas_for, unpaired_margins
from rnnbench.runner.bench import Bench, Key, open_bench
from rnnbench.runner.builds.build import UnavailableError
from rnnbench.runner.builds.commits import Commits
from rnnbench.runner.earlier import Earlier, Stored
from rnnbench.runner.progress import say_once
from rnnbench.runner.server import FailedError
from rnnbench.runner.settings import Settings
from rnnbench.runner.turns import Effort, Estimate, in_turns
from rnnbench.store.entries import (
    Entry,
    Relative,
    changed_parts,
    is_release,
    is_same_work,
    parts_in_words,
)

_RECORDING = Effort(stages=3, restarts=2, seconds=0.2, fewest_pairs=4, new_servers=False)
_SURE = 0.015  # a ratio with a smaller standard error is not measured again,
_SUSPECT = 0.04  # unless it has moved this far from that of the nearest earlier build
_MOST_TRIES = 4  # builds for one series


def recording_turns(
    sides: Sequence[Bench], keys: Sequence[Key], moved: Callable[[Key, Estimate], float]
) -> dict[Key, Estimate]:
    """Two environments always get a second pass, from new servers. `moved` is a log ratio."""
    are_apart = sides[0].build.env.requirements != sides[1].build.env.requirements

    def is_open(key: Key, estimate: Estimate, stage: int) -> bool:
        is_suspect = are_apart or abs(moved(key, estimate)) > _SUSPECT
        return estimate.error > _SURE or (stage == 0 and is_suspect)

    return in_turns(sides, keys, replace(_RECORDING, new_servers=are_apart), is_open)


def chained(estimate: Estimate, beside: str, its_own: Relative | None) -> Relative:
    """A build with no ratio of its own becomes the baseline."""
    start = its_own or Relative(ratio=1.0, noise=0.0, baseline=beside, beside=beside)
    relative = Relative(
        ratio=float(f"{start['ratio'] * math.exp(estimate.change):.4g}"),
        noise=round(math.hypot(start["noise"], estimate.error), 4),
        baseline=start["baseline"],
        beside=beside,
    )
    return relative | {"passes": estimate.passes} if estimate.passes > 1 else relative


class Baselines:
    def __init__(self, head: Bench, settings: Settings, keep: Callable[[Bench], None]) -> None:
        """`keep` records a baseline that only other machines have measured."""
        self._head, self._settings, self._keep = head, settings, keep
        self._earlier = Earlier(settings.root, settings.machine_folder, head)

    def relate(self, keys: Sequence[Key], sparing: bool = False) -> None:
        """Where a build can't serve for a series, the next one is tried.

        With `sparing`, nothing is built for a ratio that is stored, or to start a line of ratios.
        """
        if sparing:
            keys = [key for key in keys if not self._reuse(key) and self._earlier.has_ratios(key)]
        failed = set[tuple[str, Key]]()
        for _ in range(_MOST_TRIES):
            groups: dict[Stored, list[Key]] = defaultdict(list)
            for key in keys:
                usable = (s for s in self._earlier.candidates(key) if (s.name, key) not in failed)
                if stored := next(filter(self._is_in_reach, usable), None):
                    groups[stored].append(key)
            for stored, group in groups.items():
                failed |= {(stored.name, key) for key in group}
                try:
                    self._beside(stored, group)
                except (UnavailableError, UsageError) as error:
                    say_once(f"{stored.name} can't serve as a baseline: {error}")
            tried = (key for group in groups.values() for key in group)
            keys = [key for key in tried if "relative" not in self._head.known(*key)]

    def _reuse(self, key: Key) -> bool:
        earlier = self._earlier.own(key)
        is_same = earlier and is_same_work(earlier, self._head.entries[key[0]])
        if earlier and is_same and (relative := earlier["metrics"][key[1]].get("relative")):
            self._head.set_relative(key, relative)
        return "relative" in self._head.known(*key)

    def _is_in_reach(self, stored: Stored) -> bool:
        """A run with the packages at hand never downloads a torch for its baseline's sake."""
        env = self._head.build.env
        if not (stored.commit and stored.packages.get("torch")):
            return False
        has_torch = not env.at_hand or stored.torch == env.torch
        return has_torch and _has_commit(self._settings.root, stored.commit)

    def _beside(self, stored: Stored, keys: list[Key]) -> None:
        theirs = {key: entry for key in keys if (entry := self._earlier.like(stored, key))}

        def ratio(key: Key, estimate: Estimate) -> Relative:
            return chained(estimate, stored.name, theirs[key]["metrics"][key[1]].get("relative"))

        def moved(key: Key, estimate: Estimate) -> float:
            return math.log(ratio(key, estimate)["ratio"] / self._earlier.last(key))

        with self._rebuilt(stored, theirs) as base:
            made_of = {series: _made_of(base, series) for series in base.wanted}
            changes = {key: self._changes(key, theirs[key], made_of[key[0]]) for key in keys}
            serving = [key for key in keys if made_of[key[0]] is not None]
            found = recording_turns([base, self._head], serving, moved)
            is_baseline = not any("relative" in e["metrics"][k[1]] for k, e in theirs.items())
            if found and is_baseline and not self._earlier.is_here(stored):
                self._keep(base)
        for key, estimate in found.items():
            relative = ratio(key, estimate)
            if changes[key]:
                factor = self._of_packages(key, theirs[key], estimate)
                relative |= {
                    "ratio": float(f"{relative['ratio'] * factor:.4g}"),
                    "packages": factor,
                }
            self._head.set_relative(key, relative)
        for changed in set(filter(None, changes.values())):
            say_once(
                f"{stored.commit[:8]} no longer runs as it did ({changed}). What that did to its "
                "time shows only if it is gross; `compare --measure` compares two releases exactly"
            )

    @contextmanager
    def _rebuilt(self, stored: Stored, theirs: dict[Key, Entry]) -> Iterator[Bench]:
        head, named = self._head.build, [(Series.parse(key[0]), e) for key, e in theirs.items()]
        # The code is found where it was then.
        targets = {s.target_name: (e["target"],) for s, e in named if "target" in e}
        cells = {s.cell: (e["recurrence"],) for s, e in named if "recurrence" in e}
        # Without any target, a user's commit would be taken for one of rnnbench itself.
        plan = replace(head.plan, targets=targets or head.plan.targets, recurrences=cells)
        plan = plan.narrowed(list(dict.fromkeys(series for series, _ in named)))
        packages = {**stored.packages, "torch": stored.packages["torch"].partition("+")[0]}
        had = {n: v for _, e in named for n, v in e.get("packages", {}).items() if is_release(v)}
        wanted = {s: [metric for name, metric in theirs if name == s] for s in plan.series}
        print(f"Building {stored.commit[:8]}, to take turns with it", file=sys.stderr)
        threads = self._head.entries[plan.series[0]]["environment"].get("threads") or 1
        root, index = self._settings.root, self._settings.index_url
        commits = Commits(root, index, head.env.at_hand, int(threads))
        with commits.unbuilt(stored.commit, plan, packages, "baseline").built(had) as build:
            if build.env.torch != stored.torch:
                raise UnavailableError(f"it now gets another build of torch, {build.env.torch}")
            build.env = replace(build.env, name=stored.environment, requirements=stored.packages)
            with open_bench(build, wanted, self._head.timeout) as base:
                if failure := base.failure():
                    raise UnavailableError(failure)
                yield base

    def _changes(self, key: Key, stored: Entry, rebuilt: Entry | None) -> str:
        """How the rebuilt baseline differs from the stored one. Operators' counts have no noise."""
        if not rebuilt:
            return ""
        then, now = (
            {
                name: counts[0]
                for name, counts in entry["metrics"].get(key[1], {}).get("operators", {}).items()
            }
            for entry in (stored, rebuilt)
        )
        calls_others = (
            then and now and then != now and self._earlier.is_on_like_hardware(stored, key)
        )
        changed = parts_in_words(changed_parts(stored, rebuilt))
        return changed or ("it calls other operators" if calls_others else "")

    def _of_packages(self, key: Key, theirs: Entry, estimate: Estimate) -> float:
        """Turns cancel what changed under both builds. Stored seconds show it, if it is gross."""
        now, then = self._head.known(*key), theirs["metrics"][key[1]]
        change = math.log(now["value"] / then["value"]) - estimate.change
        noises = [np.array([measured.get("noise", math.nan)]) for measured in (now, then)]
        speed = math.log(now["yardstick"] / then.get("yardstick", now["yardstick"]))
        margin = unpaired_margins(noises, np.array([speed]), np.array([change]), sigmas_for(1))
        is_gross = abs(change) > margin[0] + math.log(APART)
        is_known = is_gross and self._earlier.is_on_like_hardware(theirs, key)
        return float(f"{math.exp(change):.4g}") if is_known else 1.0


def _made_of(base: Bench, series: str) -> Entry | None:
    """Empty for a built-in variant, which runs on torch alone. None where it doesn't run."""
    try:
        return base.made_of(series) if base.build.plan.places_of(Series.parse(series)) else {}
    except FailedError:
        return None


@cache
def _has_commit(root: Path, commit: str) -> bool:
    if not (found := resolve_commit(root, commit)):
        hint = "fetch it, or check out with fetch-depth: 0"
        say_once(f"{commit[:8]} is not here to serve as a baseline; {hint}")
    return bool(found)
