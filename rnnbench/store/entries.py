"""What is stored of one series. The keys are those of docs/results-format.md."""

from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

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
    # Where `beside` could not be rebuilt on its own packages: the factor that is down to those.
    packages: NotRequired[float]
    passes: NotRequired[int]  # where the turns were taken again, from new servers


class Speedup(TypedDict):
    """Of a model's variant over the eager model, from turns."""

    ratio: float
    noise: float  # the standard error of its logarithm


class Sketch(TypedDict):
    """Of several tensors together. Both sizes are norms."""

    numbers: str
    layout: str  # a fingerprint of their shapes. Sketches of other layouts don't compare.
    size: float
    rounding: float  # how far rounding may move them
    noisy: NotRequired[bool]  # another seed gives others


class Answer(TypedDict, total=False):
    """What a series was given and what it computed, or else why that is `lacking`."""

    has_reference: bool
    evaluating: bool  # it had to be put in evaluation mode to be free of noise
    weights: Sketch
    buffers: Sketch  # those that were drawn at random
    inputs: Sketch
    outputs: Sketch
    gradients: Sketch
    evaluated: Sketch  # the outputs in evaluation mode, with whatever dropout stays on there
    not_evaluated: str  # what it raised there
    names: list[str]  # fingerprints of the weights' names: in their order, and sorted
    lacking: str


class Measurement(TypedDict, total=False):
    """One metric: a `value`, or else a `verdict` that says why there is none."""

    value: float
    verdict: Verdict
    reason: str
    shape: str  # where it differs from its entry's
    answer: Answer  # of the drift
    # Of a time:
    rounds: list[list[float]]  # each round's samples
    number: int  # of calls in a sample
    yardsticks: list[float]  # the machine's pace in each round
    yardstick: float  # and in the best one
    noise: float
    note: str
    device_time: float  # on a GPU, between its own events
    unfinished: bool  # its run had yet to take more rounds, or its turns
    relative: Relative
    other_relatives: list[Relative]  # to further baselines, which this build joins into one line
    operators: Operators
    speedup: Speedup


class StoredReport(TypedDict, total=False):
    limit: float
    tensors: dict[str, list[float]]  # each one's error, floor and relative error
    details: Mapping[str, object]
    advice: str


class Fault(TypedDict):
    """The trial that showed a series to be wrong, which need not be the timed one."""

    seq_len: int | None
    trial: str  # what else tells it from others
    limit: float
    tensors: dict[str, list[float]]


class OtherSizes(TypedDict):
    """What the default check said of a user's code, where it didn't find it wrong."""

    verdict: Verdict
    reason: str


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
    fault: Fault
    other_sizes: OtherSizes
    stream: list[float | None]  # a model variant's relative error in each tenth of a long stream
    threshold: float  # for its times and its memory, where `track` set one
    unbuilt: bool  # its commit did not build or start, so nothing was tried
    packages: dict[str, str]  # the version or fingerprint of each that a user's code imported
    lent: dict[str, str]  # the fingerprint of each file that came from the working tree
    # What a command needs to measure a user's code again:
    target: str
    places: list[str]  # all of the target's, where it has several
    case: Shape | None
    recurrence: str
    interpret_triton: bool
    variant: str  # the place of a model's variant that is not built in
    budget: float | str
    seq_lens: list[int]
    skip: list[str]
    also: list[str]


def with_metrics(entry: Entry, names: Iterable[str]) -> Entry:
    return {**entry, "metrics": {name: entry["metrics"][name] for name in names}}


def is_whole(measured: Measurement) -> bool:
    return "value" in measured and not measured.get("unfinished")


def ratios_of(measured: Measurement) -> list[Relative]:
    return (
        [measured["relative"], *measured.get("other_relatives", ())]
        if "relative" in measured
        else []
    )


def keep_ratios(measured: Measurement, other: Measurement) -> None:
    """Adds the ratios that another measurement of the same time has to further baselines."""
    by_baseline: dict[str, Relative] = {}
    for relative in (*ratios_of(measured), *ratios_of(other)):
        by_baseline.setdefault(relative["baseline"], relative)
    if by_baseline and "value" in measured:
        measured["relative"], *others = by_baseline.values()
        if others:
            measured["other_relatives"] = others


def changed_parts(old: Entry, new: Entry) -> dict[str, tuple[str, str]]:
    """The packages and lent files that both were made of, and that differ."""
    before, after = ({**entry.get("packages", {}), **entry.get("lent", {})} for entry in (old, new))
    both = sorted(before.keys() & after.keys())
    return {name: (before[name], after[name]) for name in both if before[name] != after[name]}


def is_release(version: str) -> bool:
    """Whether an index can have it: it is no fingerprint, and has none or a build's label added."""
    return "." in version and "+" not in version


def parts_in_words(parts: Mapping[str, tuple[str, str]]) -> str:
    return ", ".join(f"{name} {old} → {new}" for name, (old, new) in parts.items())


def is_same_work(old: Entry, new: Entry) -> bool:
    return old.get("shape") == new.get("shape") and not changed_parts(old, new)
