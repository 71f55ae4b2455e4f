"""The `.jsonl` record beside each asv result file. docs/results-format.md describes it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from rnnbench.errors import UsageError
from rnnbench.store.entries import Entry, Environment, is_same_work, keep_ratios, with_metrics

FORMAT = 1

Key = tuple[str, str, str]  # series, method and metric


class NewerFormatError(UsageError):
    """A later release wrote this."""


@dataclass(frozen=True)
class FailedAttempt:
    """A later try at a measurement whose value was kept."""

    series: str
    method: str
    metric: str
    measured_at: int
    reason: str

    @classmethod
    def of(cls, entry: Entry, metric: str) -> "FailedAttempt":
        reason = entry["metrics"][metric].get("reason") or entry.get("reason") or entry["verdict"]
        return cls(entry["series"], entry["method"], metric, entry["measured_at"], reason)

    @property
    def key(self) -> Key:
        return self.series, self.method, self.metric


@dataclass
class Record:
    source: str = "commit"
    subject: str = ""
    link: str = ""
    entries: list[Entry] = field(default_factory=list)
    asked: dict[str, bool] = field(default_factory=dict)  # each run's selection: did it finish?
    failed_attempts: list[FailedAttempt] = field(default_factory=list)
    depth: int | None = None
    follows: dict[str, str] = field(default_factory=dict)  # the index's release before a package's

    def by_key(self) -> dict[Key, Entry]:
        return _by_key(self.entries)

    def add(self, entries: Iterable[Entry]) -> None:
        """Each entry replaces only the metrics that it has, of its own series and method."""
        new = [entry for entry in entries if entry["metrics"]]
        replaced = _by_key(new)
        _share_ratios(self.by_key(), replaced)  # measuring a time again doesn't undo its ratio
        kept = []
        for old in self.entries:
            work = old["series"], old["method"]
            if metrics := [name for name in old["metrics"] if (*work, name) not in replaced]:
                kept.append(with_metrics(old, metrics))
        self.entries = kept + new

    def add_ratios(self, other: "Record") -> None:
        """Those of times that both have. Two jobs may have had different baselines."""
        _share_ratios(other.by_key(), self.by_key())

    def add_attempts(self, attempts: Iterable[FailedAttempt]) -> None:
        """An attempt that a later measurement has overtaken says nothing any more."""
        times = {key: entry["measured_at"] for key, entry in self.by_key().items()}
        self.failed_attempts = [
            attempt
            for attempt in dict.fromkeys([*self.failed_attempts, *attempts])
            if attempt.measured_at >= times.get(attempt.key, 0)
        ]

    def add_asked(self, asked: Mapping[str, bool]) -> None:
        self.asked |= {what: done or self.asked.get(what, False) for what, done in asked.items()}

    def dumps(self) -> str:
        header: dict[str, object] = {"kind": "run", "format": FORMAT, "source": self.source}
        header |= {"subject": self.subject, "link": self.link}
        extras = {"asked": self.asked, "failed_attempts": list(map(asdict, self.failed_attempts))}
        extras["follows"] = self.follows
        header |= {"depth": self.depth} if self.depth else {}
        lines = [header | {name: value for name, value in extras.items() if value}]
        known: set[str] = set()
        for entry in self.entries:
            environment = entry.get("environment", {})
            key = hashlib.sha256(repr(sorted(environment.items())).encode()).hexdigest()[:8]
            if key not in known:
                known.add(key)
                lines.append({"kind": "environment", "id": key, **environment})
            lines.append({"kind": "series", **entry, "environment": key})
        return "".join(json.dumps(x, allow_nan=False, separators=(",", ":")) + "\n" for x in lines)


def _by_key(entries: Iterable[Entry]) -> dict[Key, Entry]:
    return {(e["series"], e["method"], metric): e for e in entries for metric in e["metrics"]}


def _share_ratios(givers: Mapping[Key, Entry], takers: Mapping[Key, Entry]) -> None:
    for key in givers.keys() & takers.keys():
        if is_same_work(givers[key], takers[key]):
            keep_ratios(takers[key]["metrics"][key[2]], givers[key]["metrics"][key[2]])


def parse_record(
    content: bytes, loads: Callable[[bytes], Any] = json.loads
) -> tuple[Record, list[int]]:
    """The record, and the numbers of the lines that could not be read."""
    record, damaged = Record(source=""), []
    environments: dict[str, Environment] = {}
    for number, text in enumerate(content.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not text.strip():
            continue
        try:
            line = loads(text)
            if line.get("format", FORMAT) > FORMAT:
                raise NewerFormatError(
                    f"it has record format {line['format']} and this rnnbench reads up to "
                    f"{FORMAT}; upgrade rnnbench"
                )
            kind = line.pop("kind")
            if kind == "run":
                record.source, record.subject, record.link = (
                    str(line[key]) for key in ("source", "subject", "link")
                )
                record.depth = int(line.get("depth", 0)) or None
                record.asked = dict(line.get("asked", {}))
                record.follows = dict(line.get("follows", {}))
                attempts = line.get("failed_attempts", [])
                record.failed_attempts = [FailedAttempt(**attempt) for attempt in attempts]
            elif kind == "environment":
                environments[line.pop("id")] = line
            elif _is_entry(line):
                line["environment"] = environments.get(line["environment"], {})
                record.entries.append(line)
            else:
                damaged.append(number)
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            damaged.append(number)
    return record, damaged if record.source else damaged or [1]


def _is_entry(line: Entry) -> bool:
    texts = all(isinstance(line[key], str) for key in ("series", "method", "verdict"))
    return texts and all(isinstance(metric, dict) for metric in line["metrics"].values())
