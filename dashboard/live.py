"""The results folder in memory, kept up to date in the background."""

import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from rnnbench.cases.series import Filters
from rnnbench.errors import UsageError, one_line
from rnnbench.history.accepted import Acceptance, accepted_files, read_accepted
from rnnbench.history.change.current import as_of_now
from rnnbench.history.findings.find import find_findings
from rnnbench.history.findings.finding import Finding
from rnnbench.history.summary import caveats, latest_run, newest_verdicts
from rnnbench.history.table.lines import (
    SERIES,
    TRACK,
    choices,
    last_of_lines,
    numbered,
)
from rnnbench.history.table.load import read_folder, result_paths
from rnnbench.history.table.places import Places
from rnnbench.history.table.samples import Entries
from rnnbench.history.table.setups import Setup, setups_of, with_setup
from rnnbench.history.table.shown import is_paired
from rnnbench.history.table.workloads import shapes
from rnnbench.store.entries import Shape

_PAUSE = 1.0  # seconds between looks at the folder, at least
_RESTS = 100  # times as long as a look took, since it holds up the pages that are being drawn
_FIRST_READ = 30  # commits, of a history that has many times more
_REMEMBERED = 100
_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Snapshot:
    folder: Path
    rows: pd.DataFrame
    # The last row of each series on each machine and setup. `runs` counts all of its rows.
    current: pd.DataFrame
    shapes: Mapping[str, Shape]  # of the workloads
    notices: list[str] = field(default_factory=list)
    accepted: list[Acceptance] = field(default_factory=list)
    findings: list[Finding] | None = None  # None until they are worked out
    failure: str = ""  # why they could not be
    revision: int = 0
    unread: int = 0  # older commits that are still being read
    filters: Filters = field(default_factory=dict)  # where the rows are only some of the folder's

    @classmethod
    def of(cls, folder: Path, rows: pd.DataFrame) -> "Snapshot":
        rows = with_setup(rows).assign(paired=is_paired(rows))
        line = numbered(rows, TRACK + SERIES)
        last = np.sort(last_of_lines(rows))
        current = rows.iloc[last].assign(runs=np.bincount(line)[line[last]])
        return cls(folder, rows, current, shapes(current))

    @cached_property
    def memory(self) -> dict[object, Any]:
        return {}

    @cached_property
    def has_rnns(self) -> bool:
        return bool(self.current["metric"].notna().any())

    @cached_property
    def gpus(self) -> list[str]:
        return [name for name in choices(self.current, "device") if name != "cpu"]

    @cached_property
    def entries(self) -> Entries:
        return Entries(self.folder)

    @cached_property
    def standing(self) -> pd.DataFrame:
        """rnnbench's own rows among `current`, for ranking one variant against another."""
        return as_of_now(self.current[self.current["metric"].notna()])

    @cached_property
    def setups(self) -> dict[str, Setup]:
        return setups_of(self.current)

    @cached_property
    def machines(self) -> list[str]:
        return choices(self.current, "machine")

    @cached_property
    def commits(self) -> pd.DataFrame:
        """A row of each commit, oldest first, with its `caption`: hash, date and subject."""
        first = self.rows.iloc[np.flatnonzero(np.diff(self.rows["position"], prepend=-1))]
        return first.assign(caption=captions(first)).set_index(first["commit"].astype(object))

    @cached_property
    def latest(self) -> pd.DataFrame:
        """The latest run: a row for each series, with its verdict."""
        return newest_verdicts(latest_run(self.rows))

    @cached_property
    def caveats(self) -> list[str]:
        return caveats(latest_run(self.rows), self.filters, self.notices)

    @cached_property
    def members(self) -> pd.DataFrame:
        """The rows that findings tell of. `finding` is a position among the findings."""
        told = [
            (member.row, number)
            for number, finding in enumerate(self.findings or ())
            for member in finding.members
        ]
        rows, numbers = np.array(told, int).reshape(-1, 2).T
        return self.rows.loc[rows].assign(finding=numbers)

    @property
    def problems(self) -> list[str]:
        return [text.replace(f"{self.folder}{os.sep}", "") for text in self.notices]

    @property
    def many_machines(self) -> bool:
        return len(self.machines) > 1

    @cached_property
    def places(self) -> Places:
        return Places([self.current])


def remembered(compute: Callable[..., _Value]) -> Callable[..., _Value]:
    """Keeps a function's results for as long as the snapshot that is its first argument."""

    @wraps(compute)
    def recall(snapshot: Snapshot, *arguments: Hashable) -> _Value:
        if (found := snapshot.memory.get((compute, arguments))) is None:
            if len(snapshot.memory) > _REMEMBERED:
                snapshot.memory.clear()
            found = snapshot.memory[compute, arguments] = compute(snapshot, *arguments)
        return found

    return recall


def captions(rows: pd.DataFrame) -> list[str]:
    """Each row's commit in words."""
    marks = {"dirty": " (uncommitted changes)", "none": " (no commit)"}
    dates = np.datetime_as_string(rows["date"].to_numpy("datetime64[D]"))
    columns = (
        rows[name].astype(object).fillna("").tolist() for name in ("commit", "source", "subject")
    )
    return [
        " · ".join(filter(None, [commit[:8] + marks.get(source, ""), date, subject[:70]]))
        for commit, source, subject, date in zip(*columns, dates.tolist())
    ]


class Live:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.progress = 0.0  # of the findings
        self._seen: object = None
        self._next_look = 0.0
        self._busy = threading.Lock()
        self._begun, self._loaded = threading.Event(), threading.Event()
        self._snapshot: Snapshot | None = None
        self._look()

    def snapshot(self, whole: bool = True) -> Snapshot:
        """The newest one. Asking also starts a look for new results."""
        self._look()
        (self._loaded if whole else self._begun).wait()
        if self._snapshot is None:
            raise UsageError(f"can't read {self.folder}")
        return self._snapshot

    def _look(self) -> None:
        if time.monotonic() > self._next_look and self._busy.acquire(blocking=False):
            threading.Thread(target=self._refresh, daemon=True).start()

    def _refresh(self) -> None:
        start, pause = time.thread_time(), _PAUSE
        try:
            paths = result_paths(self.folder)
            with suppress(UsageError):  # git refuses the folder, which loading will say
                paths += accepted_files(self.folder)
            seen = [
                (path, stat.st_mtime_ns, stat.st_size)
                for path in paths
                if path.exists()
                for stat in [path.stat()]
            ]
            pause = max(pause, _RESTS * (time.thread_time() - start))
            if seen != self._seen:
                self._load()
                self._seen = seen
        except OSError as error:  # the folder went away; what was loaded still shows
            if self._snapshot and str(error) not in self._snapshot.notices:
                self._publish(replace(self._snapshot, notices=[str(error)]))
        finally:
            self._next_look = time.monotonic() + pause
            self._begun.set()
            self._loaded.set()
            self._busy.release()

    def _load(self) -> None:
        if self._snapshot is None and len(commits := _by_date(self.folder)) > 4 * _FIRST_READ:
            newest = read_folder(self.folder, commits[-_FIRST_READ:])[0]
            if len(newest):
                unread = len(commits) - _FIRST_READ
                self._publish(replace(Snapshot.of(self.folder, newest), unread=unread))
        rows, notices = read_folder(self.folder)
        accepted = []
        try:
            accepted = read_accepted(self.folder)
        except UsageError as error:
            notices.append(str(error))
        self.progress = 0.0
        snapshot = replace(Snapshot.of(self.folder, rows), notices=notices, accepted=accepted)
        if not self._loaded.is_set():  # later on, the old page stays until the new one is whole
            self._publish(snapshot)
        try:
            findings = find_findings(self.folder, rows, accepted, self._advance)
        except Exception as error:  # nobody waits on this thread, so the page has to say it
            self._publish(replace(snapshot, findings=[], failure=one_line(error)))
        else:
            self._publish(replace(snapshot, findings=findings))

    def _advance(self, share: float) -> None:
        self.progress = share

    def _publish(self, snapshot: Snapshot) -> None:
        self._snapshot = replace(snapshot, revision=time.time_ns() // 1000)
        self._begun.set()
        if not snapshot.unread:
            self._loaded.set()


def _by_date(folder: Path) -> list[str]:
    """The commits that have records, which are slow to read. It looks only at each file's start."""
    dates = {}
    for path in result_paths(folder):
        if path.suffix == ".jsonl" and (result := path.with_suffix(".json")).is_file():
            with suppress(OSError), result.open("rb") as file:
                if found := re.search(rb'"date": *(\d+)', file.read(1000)):
                    dates[path.name[:8]] = int(found[1])
    return sorted(dates, key=dates.__getitem__)
