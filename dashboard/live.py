"""The results folder in memory, kept up to date in the background."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from rnnbench.errors import UsageError, one_line
from rnnbench.history.accepted import FILE_NAME, Acceptance, read_accepted
from rnnbench.history.findings.find import find_findings
from rnnbench.history.findings.finding import Finding
from rnnbench.history.table.lines import SERIES, TRACK, numbered
from rnnbench.history.table.load import read_folder, result_paths
from rnnbench.history.table.setups import with_setup
from rnnbench.history.table.workloads import shapes
from rnnbench.store.entries import Shape

_PAUSE = 1.0  # seconds between looks at the folder


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    rows: pd.DataFrame
    current: pd.DataFrame  # the last row of each series on each machine and setup
    shapes: Mapping[str, Shape]  # of the workloads
    notices: list[str] = field(default_factory=list)
    accepted: list[Acceptance] = field(default_factory=list)
    findings: list[Finding] | None = None  # None while they are being worked out
    revision: int = 0

    @classmethod
    def of(cls, folder: Path, rows: pd.DataFrame) -> "Snapshot":
        rows = with_setup(rows)
        last = ~pd.Series(numbered(rows, TRACK + SERIES)).duplicated(keep="last").to_numpy()
        return cls(folder, rows, rows[last], shapes(rows[last]))

    @property
    def has_rnns(self) -> bool:
        return bool(self.current["metric"].notna().any())


class Live:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.progress = 0.0  # of the findings
        self._seen: object = None
        self._looked = 0.0
        self._busy = threading.Lock()
        self._loaded = threading.Event()
        self._snapshot: Snapshot | None = None
        self._look()

    def snapshot(self) -> Snapshot:
        """The newest one. Asking also starts a look for new results."""
        self._look()
        self._loaded.wait()
        if self._snapshot is None:
            raise UsageError(f"can't read {self.folder}")
        return self._snapshot

    def _look(self) -> None:
        if time.monotonic() - self._looked > _PAUSE and self._busy.acquire(blocking=False):
            threading.Thread(target=self._refresh, daemon=True).start()

    def _refresh(self) -> None:
        try:
            paths = [*result_paths(self.folder), *Path().glob(FILE_NAME)]
            seen = [
                (path, stat.st_mtime_ns, stat.st_size)
                for path in paths
                if path.exists()
                for stat in [path.stat()]
            ]
            if seen != self._seen:
                self._load()
                self._seen = seen
        except OSError as error:  # the folder went away; what was loaded still shows
            if self._snapshot and str(error) not in self._snapshot.notices:
                self._publish(replace(self._snapshot, notices=[str(error)]))
        finally:
            self._looked = time.monotonic()
            self._loaded.set()
            self._busy.release()

    def _load(self) -> None:
        rows, notices = read_folder(self.folder)
        accepted = []
        try:
            accepted = read_accepted(Path())
        except UsageError as error:
            notices.append(str(error))
        self.progress = 0.0
        snapshot = replace(Snapshot.of(self.folder, rows), notices=notices, accepted=accepted)
        self._publish(snapshot)
        try:
            findings = find_findings(self.folder, rows, accepted, self._advance)
        except Exception as error:  # nobody waits on this thread, so the page has to say it
            findings = []
            notices = [*notices, f"The findings could not be worked out: {one_line(error)}"]
        self._publish(replace(snapshot, findings=findings, notices=notices))

    def _advance(self, share: float) -> None:
        self.progress = share

    def _publish(self, snapshot: Snapshot) -> None:
        self._snapshot = replace(snapshot, revision=time.time_ns() // 1000)
        self._loaded.set()
