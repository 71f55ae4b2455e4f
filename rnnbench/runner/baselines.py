"""Gives each time its ratio to its series' baseline, from turns with an earlier build."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rnnbench.cases.series import Series
from rnnbench.errors import UsageError
from rnnbench.git import resolve_commit
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.builds import installer
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.commits import Commits
from rnnbench.runner.builds.environments import CurrentEnvironment, outline
from rnnbench.runner.earlier import Earlier, Stored
from rnnbench.runner.turns import Effort, Estimate, Key, in_turns
from rnnbench.store.entries import Entry, Relative

RECORDING = Effort(stages=3, restarts=2, seconds=0.2, fewest_pairs=4, new_servers=False)
_SURE = 0.015  # a ratio with a smaller standard error is not measured again,
_SUSPECT = 0.04  # unless it has moved this far from that of the nearest earlier build
_MOST_TRIES = 4  # builds for one series


def chained(estimate: Estimate, beside: str, its_own: Relative | None) -> Relative:
    """A build with no ratio of its own becomes the baseline."""
    start = its_own or Relative(ratio=1.0, noise=0.0, baseline=beside, beside=beside)
    ratio, noise = (
        start["ratio"] * math.exp(estimate.change),
        math.hypot(start["noise"], estimate.error),
    )
    return Relative(
        ratio=float(f"{ratio:.4g}"),
        noise=round(noise, 4),
        baseline=start["baseline"],
        beside=beside,
    )


@dataclass(frozen=True)
class Baselines:
    root: Path
    folder: Path  # one machine's results
    index_url: str | None = None
    alive: Sequence[Build] = ()  # of the same code in other environments; they come first

    def are_there(self, build: Build) -> bool:
        return Earlier(self.root, self.folder, build).has_others

    def relate(self, head: Bench, keys: Sequence[Key]) -> None:
        """Where a build can't serve for a series, the next one is tried."""
        earlier, entries = Earlier(self.root, self.folder, head.build), head.measurements.entries
        first, failed = [build.name for build in self.alive], set[tuple[str, Key]]()
        for _ in range(_MOST_TRIES):
            groups: dict[str, list[Key]] = defaultdict(list)
            for key in keys:
                offered = earlier.candidates(entries[key[0]], key[1], first)
                usable = (s for s in offered if (s.name, key) not in failed)
                if stored := next((s for s in usable if self._is_in_reach(s, head.build)), None):
                    groups[stored.name].append(key)
            keys = []
            for name, own in groups.items():
                keys += self._beside(earlier, name, head, own)
                failed |= {(name, key) for key in own}

    def _is_in_reach(self, stored: Stored, head: Build) -> bool:
        """A run with the packages at hand never downloads a torch for its baseline's sake."""
        if any(build.name == stored.name for build in self.alive):
            return True
        if not (stored.commit and (torch := stored.packages.get("torch"))):
            return False
        at_hand = not isinstance(head.env, CurrentEnvironment) or _is_at_hand(torch)
        return at_hand and _has_commit(self.root, stored.commit)

    def _beside(self, earlier: Earlier, name: str, head: Bench, keys: list[Key]) -> list[Key]:
        """Returns those for which it did not serve."""
        stored, entries = earlier.named(name), head.measurements.entries
        assert stored is not None

        def ratio(key: Key, estimate: Estimate) -> Relative:
            return chained(estimate, name, stored.relative(entries[key[0]], key[1]))

        def is_open(key: Key, estimate: Estimate, stage: int) -> bool:
            moved = math.log(ratio(key, estimate)["ratio"] / earlier.last(entries[key[0]], key[1]))
            return estimate.error > _SURE or (stage == 0 and abs(moved) > _SUSPECT)

        theirs = [own for s, metric in keys if (own := stored.like(entries[s], metric))]
        try:
            with (
                self._built(stored, theirs, head.build) as build,
                open_bench(build, head.timeout) as base,
            ):
                if (torch := outline(build.env)["torch"]) != theirs[0]["environment"].get("torch"):
                    raise UnavailableError(f"it now gets another build of torch, {torch}")
                found = in_turns([base, head], keys, RECORDING, is_open)
        except (UnavailableError, UsageError) as error:
            print(f"rnnbench: {name} can't serve as a baseline: {error}", file=sys.stderr)
            return keys
        for key, estimate in found.items():
            head.measurements.set_relative(*key, ratio(key, estimate))
        return [key for key in keys if key not in found]

    def _built(
        self, stored: Stored, entries: Sequence[Entry], head: Build
    ) -> AbstractContextManager[Build]:
        for build in self.alive:
            if build.name == stored.name:
                return nullcontext(replace(build, plan=head.plan))
        named = [(Series.parse(entry["series"]), entry) for entry in entries]
        plan = replace(  # as they were called then
            head.plan,
            targets={
                **head.plan.targets,
                **{s.variant: e["target"] for s, e in named if "target" in e},
            },
            recurrences={
                **head.plan.recurrences,
                **{s.cell: e["recurrence"] for s, e in named if "recurrence" in e},
            },
        )
        packages = {**stored.packages, "torch": stored.packages["torch"].partition("+")[0]}
        commits = Commits(self.root, self.index_url, isinstance(head.env, CurrentEnvironment))
        print(f"Building {stored.commit[:8]}, to take turns with it", file=sys.stderr)
        return commits.build(stored.commit, plan, packages, "baseline")


_is_at_hand = cache(installer.is_at_hand)


@cache
def _has_commit(root: Path, commit: str) -> bool:
    if not (found := resolve_commit(root, commit)):
        hint = "fetch it, or check out with fetch-depth: 0"
        print(f"rnnbench: {commit[:8]} is not here to serve as a baseline; {hint}", file=sys.stderr)
    return bool(found)
