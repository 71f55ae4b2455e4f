"""The stored builds that a new one can be timed beside, best first."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git
from rnnbench.runner.builds.build import Build
from rnnbench.runner.builds.packages import Packages
from rnnbench.runner.measurements import method_of
from rnnbench.store.entries import Entry, Relative
from rnnbench.store.files import read_json
from rnnbench.store.records import Key, parse_record

HISTORY_VARIABLE = "RNNBENCH_HISTORY"
_MOST_FILES = 40  # are read, however long the history
_HARDWARE = ("cpu", "cores", "gpu", "threads")


@dataclass(frozen=True)
class Stored:
    """One result file."""

    name: str
    commit: str  # empty where it is of no commit, and so can't be built again
    packages: Packages
    entries: dict[Key, Entry]

    def like(self, entry: Entry, metric: str) -> Entry | None:
        """Its entry for that series, if that has a time of the same work on the same hardware."""
        own = self.entries.get((entry["series"], method_of(entry, metric), metric))
        if own is None or "value" not in own["metrics"][metric]:
            return None
        alike = all(own["environment"].get(k) == entry["environment"].get(k) for k in _HARDWARE)
        return own if alike and own.get("shape") == entry.get("shape") else None

    def relative(self, entry: Entry, metric: str) -> Relative | None:
        own = self.like(entry, metric)
        return own["metrics"][metric].get("relative") if own else None


class Earlier:
    def __init__(self, root: Path, folder: Path, build: Build) -> None:
        """`folder` is one machine's. Further history may lie in a folder that is only read."""
        self._root, self._build, self._read = root, build, dict[str, Stored | None]()
        more = [Path(own, folder.name) for own in [os.environ.get(HISTORY_VARIABLE)] if own]
        self._paths = {p.stem: p for home in [*more, folder] for p in home.glob("*.jsonl")}

    @property
    def has_others(self) -> bool:
        return bool(self._paths.keys() - {self._build.name})

    def last(self, entry: Entry, metric: str) -> float:
        """The ratio of the nearest build that has one."""
        return next((relative["ratio"] for relative in self._ratios(entry, metric)), 1.0)

    def has_ratios(self, entry: Entry, metric: str) -> bool:
        return next(self._ratios(entry, metric), None) is not None

    def _ratios(self, entry: Entry, metric: str) -> Iterator[Relative]:
        known = (s.relative(entry, metric) for s in filter(None, map(self.named, self._nearest)))
        return filter(None, known)

    def named(self, name: str) -> Stored | None:
        if name not in self._read:
            self._read[name] = None
            with suppress(KeyError, OSError, UsageError):  # whoever reads the results reports it
                path = self._paths[name]
                record, data = (
                    parse_record(path.read_bytes())[0],
                    read_json(path.with_suffix(".json")),
                )
                packages = {n.removeprefix("pip+"): v for n, v in data["requirements"].items()}
                commit = data["commit_hash"] * (record.source == "commit")
                self._read[name] = Stored(name, commit, packages, record.by_key())
        return self._read[name]

    @cached_property
    def _nearest(self) -> list[str]:
        """Those of this environment first, and among them the commit's nearest ancestors."""
        source, env = self._build.source, self._build.env.name
        start = source.commit if source.kind == "commit" else "HEAD"
        ancestors = (ask_git(self._root, "rev-list", "--first-parent", start, "--") or "").split()
        distance = {commit[:8]: steps for steps, commit in enumerate(ancestors)}

        def rank(name: str) -> tuple[bool, int, float]:
            commit, _, own = name.partition("-")
            return (
                own != env,
                distance.get(commit, len(distance)),
                -self._paths[name].stat().st_mtime,
            )

        return sorted(self._paths, key=rank)[:_MOST_FILES]

    def candidates(self, entry: Entry, metric: str, first: Sequence[str] = ()) -> Iterator[Stored]:
        """`first`; what the nearest builds were timed beside, or they; then those timed alone.

        So one build serves for as long as it can, and errors don't pile up from commit to commit.
        They end where this build turns out to be the baseline.
        """

        def names() -> Iterator[str]:
            yield from first
            for stored in filter(None, map(self.named, self._nearest)):
                if relative := stored.relative(entry, metric):
                    if relative["baseline"] == self._build.name:
                        return
                    yield from (relative["beside"], stored.name)
            yield from self._nearest

        for stored in filter(None, map(self.named, names())):
            if stored.name != self._build.name and stored.like(entry, metric):
                yield stored
