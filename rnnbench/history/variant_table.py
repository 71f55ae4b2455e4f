"""A model's variants as one table, and which of them to take."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tabulate import tabulate

from rnnbench.cases.model_variants import EAGER
from rnnbench.cases.series import Series
from rnnbench.history.change.kinds import THRESHOLD
from rnnbench.history.change.noise import sigmas_for
from rnnbench.history.change.values import has_grown
from rnnbench.store.entries import Entry
from rnnbench.units import counted, inert_markdown, printable, readable
from rnnbench.verdicts import OF_PRECISION, PASSING, Verdict, with_cause

_NOTED_GROWTH = 2.0  # of the error over a stream


@dataclass(frozen=True)
class VariantRow:
    variant: str
    device: str
    threads: int
    verdict: Verdict
    cause: str | None
    reason: str | None
    inference_time: float | None
    train_time: float | None
    speedup: float | None
    speedup_margin: float | None  # as a share of it
    output_error: float | None
    grad_error: float | None
    memory: float | None
    stream_errors: list[float | None] | None
    budget: float | str | None

    @classmethod
    def of(cls, entry: Entry) -> "VariantRow":
        series, metrics = Series.parse(entry["series"]), entry["metrics"]
        values = {name: measured.get("value") for name, measured in metrics.items()}
        timed = metrics.get("inference_time", {})
        speedup, verdict, reason = timed.get("speedup"), entry["verdict"], entry["reason"]
        if verdict in PASSING and "verdict" in timed:  # it was right, and then failed in timing
            verdict, reason = timed["verdict"], timed.get("reason", "")
        return cls(
            series.variant,
            series.device,
            int(entry["environment"].get("threads") or 1),
            verdict,
            entry["cause"] if verdict == entry["verdict"] else None,
            reason or None,
            values.get("inference_time"),
            values.get("train_time"),
            speedup["ratio"] if speedup else None,
            round(math.expm1(sigmas_for(1) * speedup["noise"]), 3) if speedup else None,
            values.get("output_error"),
            values.get("grad_error"),
            values.get("memory"),
            entry.get("stream") or None,
            entry.get("budget"),
        )

    @property
    def is_acceptable(self) -> bool:
        return self.verdict in PASSING

    @property
    def stream_error(self) -> float | None:
        """At its worst."""
        return max((error for error in self.stream_errors or () if error is not None), default=None)

    @property
    def is_baseline(self) -> bool:
        return self.variant == EAGER and self.speedup_margin == 0

    @property
    def is_faster(self) -> bool:
        change, margin = math.log(self.speedup or 1), math.log1p(self.speedup_margin or 0)
        return has_grown("inference_time", change, margin, THRESHOLD)


@dataclass(frozen=True)
class VariantTable:
    rows: Sequence[VariantRow]  # the acceptable ones first, and the fastest of them in front

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "VariantTable":
        rows = map(VariantRow.of, entries)
        return cls(sorted(rows, key=lambda row: (not row.is_acceptable, -(row.speedup or 0))))

    def name(self, row: VariantRow) -> str:
        """With its device and threads, where the rows differ in those."""
        where = [row.device] if len({row.device for row in self.rows}) > 1 else []
        if row.device == "cpu" and len({row.threads for row in self.rows}) > 1:
            where.append(counted(row.threads, "thread"))
        return f"{row.variant} ({', '.join(where)})" if where else row.variant

    @property
    def advice(self) -> str:
        acceptable = [row for row in self.rows if row.is_acceptable and row.speedup]
        faster = [row for row in acceptable if row.is_faster]
        baseline = next((row for row in acceptable if row.is_baseline), None)
        if not faster:
            if baseline:
                return f"Keep {self.name(baseline)}: no acceptable variant is clearly faster."
            if not acceptable:
                return "Take none: no variant was found to be acceptable."
        best = (faster or acceptable)[0]
        said = f"Take {self.name(best)}: {self._gain(best)}"
        if best.cause not in OF_PRECISION:
            return f"{said}."
        exact = [row for row in (*faster, baseline) if row and row.cause not in OF_PRECISION]
        other = f", and else {self.name(exact[0])}" if exact else ""
        return f"{said}, if you can afford that error{other}; --budget says what you can."

    def _gain(self, row: VariantRow) -> str:
        error, later = row.output_error or 0.0, row.stream_error or 0.0
        said = f"{row.speedup:.2f}× the speed, with a relative error of {error:.1e}"
        return f"{said} that grows to {later:.1e}" if later > _NOTED_GROWTH * error else said

    @property
    def cells(self) -> list[dict[str, str]]:
        """By their headings. A column that would be empty is left out."""
        cells = [
            {
                "variant": self.name(row),
                "inference": _number(row.inference_time, "seconds"),
                "speed": _speed(row),
                "output error": _number(row.output_error),
                "10× longer": _number(row.stream_error),
                "training": _number(row.train_time, "seconds"),
                "gradient error": _number(row.grad_error),
                "memory": _number(row.memory, "bytes"),
                "verdict": with_cause(row.verdict, row.cause),
            }
            for row in self.rows
        ]
        filled = {heading for row in cells for heading, text in row.items() if text}
        return [
            {name: text or "–" for name, text in row.items() if name in filled} for row in cells
        ]

    @property
    def notes(self) -> list[str]:
        """Variants that have the same reason share a line."""
        by_reason: dict[str, dict[str, None]] = {}
        for row in self.rows:
            by_reason.setdefault(row.reason or "", {})[row.variant] = None
        return [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items() if reason]

    def text(self, markdown: bool = False) -> str:
        clean = inert_markdown if markdown else printable
        cells = [{heading: clean(text) for heading, text in row.items()} for row in self.cells]
        table = tabulate(cells, "keys", "github" if markdown else "simple", disable_numparse=True)
        notes = "\n".join(f"- {clean(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [table, clean(self.advice), notes]))

    def json(self) -> str:
        return json.dumps([asdict(row) for row in self.rows], allow_nan=False, indent=1)


def _number(value: float | None, unit: str = "") -> str:
    return "" if value is None else readable(value, unit) if unit else f"{value:.1e}"


def _speed(row: VariantRow) -> str:
    if row.is_baseline or not row.speedup:
        return "baseline" if row.is_baseline else ""
    return f"{row.speedup:.2f}× ± {row.speedup_margin:.0%}"
