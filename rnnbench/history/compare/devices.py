"""Each series on the CPU beside itself on a GPU: the verdicts, the answers and the speed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.compare.comparison import ValuePair
from rnnbench.history.table.lines import (
    SERIES,
    State,
    among,
    label,
    lacks_reference,
    latest_of,
    series_verdicts,
)
from rnnbench.units import counted
from rnnbench.verdicts import FAULTY, PASSING

_SAME_WORK = ["cell", "variant", "workload", "dtype"]


@dataclass(frozen=True)
class OnDevice:
    row: int  # its index in the table
    state: State
    error: float  # the larger of the outputs' and the gradients', against the exact answer


@dataclass(frozen=True)
class DevicePair:
    series: str  # the GPU's
    cpu: OnDevice | None
    gpu: OnDevice
    answer: ValuePair | None  # None where either side has no sketch
    time: ValuePair | None  # of a training step, or else of inference

    @property
    def standing(self) -> str:
        on_cpu = self.cpu.state if self.cpu else None
        if self.gpu.state.verdict in FAULTY:
            if on_cpu is None:
                return "faulty, and run only on the GPU"
            return "faulty on both" if on_cpu.verdict in FAULTY else "faulty only on the GPU"
        if on_cpu and on_cpu.verdict in FAULTY and self.gpu.state.verdict in PASSING:
            return "faulty only on the CPU"
        if self.gpu.state.verdict not in PASSING or (on_cpu and on_cpu.verdict not in PASSING):
            return "not judged on both"
        if on_cpu is None:
            return "right, and run only on the GPU"
        has_moved = self.answer is not None and self.answer.outcome != "same"
        is_alike = on_cpu.is_like(self.gpu.state) and not has_moved
        return "right on both" if is_alike else "passing on both, but unlike"


_GRAVEST_FIRST = (
    *("faulty only on the GPU", "faulty, and run only on the GPU", "faulty only on the CPU"),
    "passing on both, but unlike",
    *("faulty on both", "not judged on both", "right, and run only on the GPU", "right on both"),
)


def of_both_devices(rows: pd.DataFrame, gpu: str) -> pd.DataFrame:
    """Of one machine and setup: each series' newest commit on the GPU, and the CPU's of that.

    The CPU's run of another commit would show what the code did, and blame the device for it.
    """
    rows = rows[~lacks_reference(rows)]
    on_gpu = latest_of(rows[rows["device"] == gpu], SERIES)
    on_gpu = on_gpu[among(on_gpu, latest_of(on_gpu, ["params"]), ["params", "commit"])]
    on_cpu, keys = rows[rows["device"] == "cpu"], [*_SAME_WORK, "benchmark", "commit"]
    on_cpu = on_cpu[among(on_cpu, on_gpu, keys)]
    return pd.concat([latest_of(on_cpu, SERIES), on_gpu])


def across_devices(folder: Path, rows: pd.DataFrame, gpu: str) -> list[DevicePair]:
    """`rows` are from `of_both_devices`. What differs most comes first."""
    values: dict[tuple[str, str], ValuePair] = {}
    if (rows["device"] == "cpu").any():
        compared = compare_stored(folder, rows, "device=cpu", f"device={gpu}")
        values = {(one.place.series, one.metric): one for one in compared.values}
    of_errors = rows[rows["metric"].isin(["grad_error", "output_error"])]
    errors = of_errors.groupby("params", observed=True)["value"].max().to_dict()
    judged = series_verdicts(rows).sort_values("position", kind="stable").reset_index(names="row")
    sides = {
        (row["device"], *(row[name] for name in _SAME_WORK)): (
            label(row),
            OnDevice(
                row["row"],
                State.of(row["verdict"], row["cause"]),
                errors.get(row["params"], math.nan),
            ),
        )
        for row in judged.to_dict("records")
    }
    pairs = [
        DevicePair(
            series,
            sides["cpu", *work][1] if ("cpu", *work) in sides else None,
            on_gpu,
            values.get((series, ANSWER)),
            values.get((series, "train_time")) or values.get((series, "inference_time")),
        )
        for (device, *work), (series, on_gpu) in sides.items()
        if device == gpu
    ]
    return sorted(pairs, key=lambda pair: (_GRAVEST_FIRST.index(pair.standing), pair.series))


def devices_sentence(pairs: Sequence[DevicePair]) -> str:
    counts = Counter(pair.standing for pair in pairs)
    said = "; ".join(f"{count:,} {standing}" for standing, count in counts.items())
    return f"Of {counted(len(pairs), 'series')}: {said}."
