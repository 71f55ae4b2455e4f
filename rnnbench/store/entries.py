"""What is stored of one series. The keys are those of docs/results-format.md."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from rnnbench.verdicts import Cause, Verdict

Environment = Mapping[str, str | int | None]  # versions, hardware and flags, by name
Shape = Mapping[str, object]  # a workload: arguments of `Case`, or only `seq_len` and `batch`


Operators = dict[str, list[float]]  # each one's calls in a step, and on a CPU its share of the time


class Relative(TypedDict):
    """A time over that of its series' baseline. A build's name is that of its result file."""

    ratio: float
    noise: float  # the standard error of its logarithm
    baseline: str  # the build whose ratio is 1. Ratios of other baselines don't compare.
    beside: str  # the build with which it took turns: the baseline, or one with a known ratio


class Measurement(TypedDict, total=False):
    """One metric: a `value`, or else a `verdict` that says why there is none."""

    value: float
    verdict: Verdict
    reason: str
    shape: str  # where it differs from its entry's
    # Of a time:
    rounds: list[list[float]]  # each round's samples
    number: int  # of calls in a sample
    yardsticks: list[float]  # the machine's pace in each round
    yardstick: float  # and in the best one
    noise: float
    note: str
    relative: Relative
    operators: Operators


class StoredReport(TypedDict, total=False):
    limit: float
    tensors: dict[str, list[float]]  # each one's error, floor and relative error
    details: Mapping[str, object]
    advice: str


class Entry(TypedDict, total=False):
    """One run's measurements of one series."""

    series: str
    method: str
    measured_at: int  # in milliseconds
    environment: Environment
    verdict: Verdict
    cause: Cause | None
    reason: str
    metrics: dict[str, Measurement]
    kernel: str | None
    shape: str  # a fingerprint of the workload
    report: StoredReport
    unbuilt: bool  # its commit did not build or start, so nothing was tried
    # What a command needs to measure a user's code again:
    target: str
    case: Shape | None
    recurrence: str
    interpret_triton: bool
    # What a benchmark tells the runner, and is not stored:
    own_methods: Mapping[str, str]  # of the metrics whose method is not the entry's
    operators: dict[str, Operators]  # for each time
    absent: bool  # the device is
    device_failed: bool


def with_metrics(entry: Entry, names: Iterable[str]) -> Entry:
    return {**entry, "metrics": {name: entry["metrics"][name] for name in names}}
