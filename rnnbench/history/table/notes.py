"""What a record adds to the rows of its result file."""

import math
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from rnnbench.history.table.result_file import Catalogue
from rnnbench.store.entries import Entry, Environment, Relative
from rnnbench.store.records import Record

OF_ENTRY = (
    *("cause", "kernel", "target", "case", "interpreted", "threshold", "judged"),
    *("threads", "torch", "hardware", "source"),
)
OF_METRIC = ("verdict", "reason", "shape", "note", "failed_attempt", "baseline")
NUMBERS = ("noise", "yardstick", "device_time", "relative", "relative_noise", "passes", "speedup")

_Places = dict[tuple[str, str], dict[str, int]]  # by series and method, each metric's row


@dataclass(frozen=True)
class Noted:
    """For each row of one file."""

    notes: np.ndarray  # positions in `Notes.known`, or -1 for another project's benchmark
    measured_at: np.ndarray  # 0 where it is not known
    timed: np.ndarray  # a row's position and its NUMBERS, for those that have any
    undescribed: np.ndarray  # whether it is one of rnnbench's, of which the record says nothing
    other_relatives: list[tuple[int, Relative]]  # each with its row's position


class Notes:
    """Numbers each combination of texts. Most rows repeat another's, and this runs for each."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.known: dict[tuple[Any, ...], int] = {}  # OF_METRIC, then OF_ENTRY
        self._catalogue = catalogue
        self._layouts: dict[bytes, tuple[_Places, np.ndarray]] = {}

    def bare(self, torch: str | None, hardware: str, source: str | None) -> int:
        note = (None,) * (len(OF_METRIC + OF_ENTRY) - 3) + (torch, hardware, source)
        return self.known.setdefault(note, len(self.known))

    def _layout(self, series: np.ndarray) -> tuple[_Places, np.ndarray]:
        if (key := series.tobytes()) not in self._layouts:
            places: _Places = defaultdict(dict)
            listed = [self._catalogue.series[number] for number in series.tolist()]
            for row, row_facts in enumerate(listed):
                if metric := row_facts.get("metric"):
                    places[row_facts["params"].removeprefix("series="), row_facts["version"]][
                        metric
                    ] = row
            self._layouts[key] = places, np.array(["metric" in facts for facts in listed], bool)
        return self._layouts[key]

    def read(self, series: np.ndarray, record: Record, torch: str | None, hardware: str) -> Noted:
        (places, ours), known, source = self._layout(series), self.known, record.source or None
        attempts = {attempt.key: attempt.reason for attempt in record.failed_attempts}
        notes, times, timed = [-1] * len(series), [0] * len(series), list[Any]()
        environment: Environment | None = None
        others: list[tuple[int, Relative]] = []
        for entry in record.entries:
            if entry["environment"] is not environment:
                environment = entry["environment"]
                machine = environment.get("torch", torch), _hardware(environment) or hardware
                where = environment.get("threads", 1), *machine, source
            told, name, case = entry.get, (entry["series"], entry["method"]), entry.get("case")
            text = orjson.dumps(case).decode() if case and isinstance(case, dict) else None
            rest: tuple[object, ...] = (
                told("kernel"),
                told("target"),
                text,
                bool(told("interpret_triton")),
            )
            rest += told("threshold"), _judged(entry), *where
            judged = entry["verdict"], told("reason") or None, told("shape")
            usual, rows, at = -1, places.get(name, {}), entry.get("measured_at") or 0
            for metric, measured in entry["metrics"].items():
                if (row := rows.get(metric)) is None:
                    continue
                times[row] = at
                if len(measured) == 1 and "value" in measured and not attempts:
                    if usual < 0:
                        plain = *judged, None, None, None, told("cause"), *rest
                        usual = known.setdefault(plain, len(known))
                    notes[row] = usual
                    continue
                verdict, paired = measured.get("verdict", judged[0]), measured.get("relative")
                note = (
                    verdict,
                    measured.get("reason", judged[1]) or None,
                    measured.get("shape", judged[2]),
                    measured.get("note"),
                    attempts.get((*name, metric)) if attempts else None,
                    paired["baseline"] if paired else None,
                    told("cause") if verdict == judged[0] else None,
                    *rest,
                )
                notes[row] = known.setdefault(note, len(known))
                timed += (row, measured.get("noise", math.nan), measured.get("yardstick", math.nan))
                timed.append(measured.get("device_time", math.nan))
                if "other_relatives" in measured:
                    others += [(row, relative) for relative in measured["other_relatives"]]
                if paired:
                    timed += paired["ratio"], paired["noise"], paired.get("passes", 1)
                else:
                    timed += (math.nan,) * 3
                timed.append(measured["speedup"]["ratio"] if "speedup" in measured else math.nan)
        numbers = np.array(notes, np.int32)
        undescribed = ours & (numbers < 0)
        numbers[undescribed] = self.bare(torch, hardware, source)
        table = np.array(timed, float).reshape(-1, 1 + len(NUMBERS))
        return Noted(numbers, np.array(times, np.int64), table, undescribed, others)


def _judged(entry: Entry) -> str | None:
    """Findings read a record again only where this differs from the run before."""
    if "target" not in entry and entry["verdict"] != "wrong":
        return None
    answer = entry["metrics"].get("drift", {}).get("answer", {})
    found: list[object] = [entry.get("other_sizes", {}).get("verdict"), entry.get("fault")]
    found += [None if answer.get("has_reference") else answer]
    found += [entry.get("report", {}).get("tensors") if entry["verdict"] == "wrong" else None]
    return f"{zlib.crc32(orjson.dumps(found)):08x}"


def _hardware(environment: Environment) -> str:
    if "cpu" not in environment:
        return ""
    threads = environment.get("threads", 1)
    parts = [environment["cpu"], f"{environment.get('cores')} cores", environment.get("gpu")]
    return ", ".join(
        str(part) for part in [*parts, f"{threads} threads" if threads != 1 else ""] if part
    )
