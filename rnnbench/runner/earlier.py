"""The stored builds that a new one can be timed beside, best first."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git
from rnnbench.runner.bench import Bench, Key
from rnnbench.runner.builds.build import Packages
from rnnbench.store import records
from rnnbench.store.entries import Entry, Relative, changed_parts
from rnnbench.store.files import read_json

HISTORY_VARIABLE = "RNNBENCH_HISTORY"
_MOST_FILES = 40  # are read of this machine's and of all, however long the history
_HARDWARE = ("cpu", "cores", "gpu")


@dataclass(frozen=True, eq=False)
class Stored:
    """One result file."""

    name: str
    commit: str  # empty where it is of no commit, and so can't be built again
    packages: Packages
    torch: str
    entries: dict[records.Key, Entry]

    @property
    def environment(self) -> str:
        return self.name.partition("-")[2]


class Earlier:
    """This machine's own line of ratios comes first, and failing that any other machine's.

    So hosted runners, whose hardware varies from job to job, all come to use one baseline commit.
    """

    def __init__(self, root: Path, folder: Path, head: Bench) -> None:
        """`folder` is this machine's. Further history may lie in a folder that is only read."""
        self._root, self._head, self._read = root, head, dict[Path, Stored | None]()
        homes = [*map(Path, filter(None, [os.environ.get(HISTORY_VARIABLE)])), folder.parent]
        paths = [path for home in homes for path in sorted(home.glob("*/*.jsonl"))]
        self._here = {path.stem: path for path in paths if path.parent.name == folder.name}
        self._anywhere = {path.stem: path for path in paths} | self._here

    def is_here(self, stored: Stored) -> bool:
        return stored.name in self._here

    def own(self, key: Key) -> Entry | None:
        """What is stored of this very build."""
        stored = self._named(self._head.build.name, self._here)
        entry = stored and self.like(stored, key)
        return entry if entry and self.is_on_like_hardware(entry, key) else None

    def like(self, stored: Stored, key: Key) -> Entry | None:
        """Its entry for that series, if that has a time of the same work."""
        series, metric = key
        entry = stored.entries.get((series, self._head.method(metric), metric))
        if entry is None or "value" not in entry["metrics"][metric]:
            return None
        ours = self._head.entries[series]
        works = {
            (
                e["metrics"].get(metric, {}).get("shape", e.get("shape")),
                e["environment"].get("threads"),
            )
            for e in (entry, ours)
        }
        return entry if len(works) == 1 else None

    def is_on_like_hardware(self, entry: Entry, key: Key) -> bool:
        ours = self._head.entries[key[0]]["environment"]
        return all(entry["environment"].get(name) == ours.get(name) for name in _HARDWARE)

    def last(self, key: Key) -> float:
        """The ratio of the nearest build that has one."""
        return next((relative["ratio"] for _, relative in self._ratios(key, self._line(key))), 1.0)

    def has_ratios(self, key: Key) -> bool:
        return any(self._ratios(key, self._line(key)))

    def candidates(self, key: Key) -> Iterator[Stored]:
        """What the nearest builds were timed beside, or they; then those that were timed alone.

        So one build serves for as long as it can, and errors don't pile up from commit to commit.
        They end where this build turns out to be the baseline.
        """
        paths, name = self._line(key), self._head.build.name

        def offered() -> Iterator[Stored | None]:
            for stored, relative in self._ratios(key, paths):
                if relative["baseline"] == name:
                    return
                beside = self._named(relative["beside"], paths)
                is_lost = "packages" in relative or self._was_replaced(beside, stored, key)
                # One that has lost its packages gives way to the build that was timed beside it.
                yield from (stored, beside) if is_lost else (beside, stored)
            yield from (*self._nearest_here, *self._nearest_anywhere)

        return (
            stored
            for stored in offered()
            if stored and stored.name != name and self.like(stored, key)
        )

    def _was_replaced(self, beside: Stored | None, stored: Stored, key: Key) -> bool:
        """Whether it has been measured again since `stored` was, and on other packages."""
        again, then = beside and self.like(beside, key), self.like(stored, key)
        if not (again and then):
            return False
        return again["measured_at"] > then["measured_at"] and bool(changed_parts(then, again))

    def _line(self, key: Key) -> dict[str, Path]:
        return self._here if any(self._ratios(key, self._here)) else self._anywhere

    def _ratios(self, key: Key, paths: dict[str, Path]) -> Iterator[tuple[Stored, Relative]]:
        is_own = paths is self._here
        for stored in self._nearest_here if is_own else self._nearest_anywhere:
            entry = self.like(stored, key)
            relative = entry["metrics"][key[1]].get("relative") if entry else None
            if entry and relative and (not is_own or self.is_on_like_hardware(entry, key)):
                yield stored, relative

    @cached_property
    def _nearest_here(self) -> list[Stored]:
        return self._nearest(self._here)

    @cached_property
    def _nearest_anywhere(self) -> list[Stored]:
        return self._nearest(self._anywhere)

    def _nearest(self, paths: dict[str, Path]) -> list[Stored]:
        """Those of this environment first, and among them the commit's nearest ancestors."""
        source, env = self._head.build.source, self._head.build.env.name
        start = source.commit if source.kind == "commit" else "HEAD"
        ancestors = (ask_git(self._root, "rev-list", "--first-parent", start, "--") or "").split()
        distance = {commit[:8]: steps for steps, commit in enumerate(ancestors)}

        def rank(name: str) -> tuple[bool, int, float]:
            commit, _, environment = name.partition("-")
            return (
                environment != env,
                distance.get(commit, len(distance)),
                -paths[name].stat().st_mtime,
            )

        names = sorted(paths, key=rank)[:_MOST_FILES]
        return [stored for name in names if (stored := self._named(name, paths))]

    def _named(self, name: str, paths: dict[str, Path]) -> Stored | None:
        if (path := paths.get(name)) and path not in self._read:
            self._read[path] = None
            with suppress(KeyError, OSError, UsageError):  # whoever reads the results reports it
                self._read[path] = _read(path)
        return self._read[path] if path else None


def _read(path: Path) -> Stored:
    record, data = records.parse_record(path.read_bytes())[0], read_json(path.with_suffix(".json"))
    packages = {
        name.removeprefix("pip+"): version for name, version in data["requirements"].items()
    }
    commit = data["commit_hash"] if record.source == "commit" else ""
    torches = (str(entry["environment"].get("torch")) for entry in record.entries)
    return Stored(path.stem, commit, packages, next(torches, ""), record.by_key())
