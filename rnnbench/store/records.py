"""The `.jsonl` record beside each asv result file. docs/results-format.md describes it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from rnnbench.errors import UsageError

FORMAT = 1

Entry = dict[str, Any]  # one run's measurement of one series


class NewerFormatError(UsageError):
    """A later release wrote this."""


@dataclass
class Record:
    source: str = "commit"
    subject: str = ""
    link: str = ""
    entries: list[Entry] = field(default_factory=list)

    def add(self, entries: Iterable[Entry]) -> None:
        """Each entry replaces only the metrics that it has, of its own series and method."""
        new = list(entries)
        replaced = {(e["series"], e["method"], metric) for e in new for metric in e["metrics"]}
        kept = []
        for old in self.entries:
            key = old["series"], old["method"]
            metrics = {
                name: m for name, m in old["metrics"].items() if (*key, name) not in replaced
            }
            if metrics:
                kept.append({**old, "metrics": metrics})
        self.entries = kept + new

    def dumps(self) -> str:
        header = {"kind": "run", "format": FORMAT, "source": self.source}
        lines: list[Entry] = [{**header, "subject": self.subject, "link": self.link}]
        known: set[str] = set()
        for entry in self.entries:
            environment = entry.get("environment", {})
            key = hashlib.sha256(repr(sorted(environment.items())).encode()).hexdigest()[:8]
            if key not in known:
                known.add(key)
                lines.append({"kind": "environment", "id": key, **environment})
            lines.append({"kind": "series", **entry, "environment": key})
        return "".join(json.dumps(x, allow_nan=False, separators=(",", ":")) + "\n" for x in lines)


def parse_record(
    content: bytes, loads: Callable[[bytes], Any] = json.loads
) -> tuple[Record, list[int]]:
    """The record, and the numbers of the lines that could not be read."""
    record, damaged = Record(source=""), []
    environments: dict[str, Entry] = {}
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
