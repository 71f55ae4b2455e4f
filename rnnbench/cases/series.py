"""Series ids and metrics: the names under which results are stored. They never change meaning."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from rnnbench.errors import UsageError

DTYPES = ("float64", "float32", "float16", "bfloat16")
Metric = Literal[
    "train_time",
    "inference_time",
    "compile_time",
    "first_call_time",
    "memory",
    "grad_error",
    "output_error",
    "drift",
]
UNITS: dict[str, str] = {
    "train_time": "seconds",
    "inference_time": "seconds",
    "compile_time": "seconds",
    "first_call_time": "seconds",
    "memory": "bytes",
    "grad_error": "relative error",
    "output_error": "relative error",
    "drift": "floors",
}
METRICS: tuple[Metric, ...] = get_args(Metric)
ERROR_METRICS: tuple[Metric, ...] = ("grad_error", "output_error", "drift")
FIRST_CALL: Metric = "first_call_time"  # a process gives one sample of it
ROUND_METRICS: tuple[Metric, ...] = ("train_time", "inference_time", FIRST_CALL)  # in many rounds
MODEL_CELL = "model"  # stands for the cell in the id of a whole model
OWN_INPUTS = "own"  # and for its workload. That of its variants is the model's name.
HUGE = 1e30  # as an error, it stands for NaN and infinity, which must never compare as small
BENCHMARK_PREFIX = "rnn.track_"

Filters = Mapping[str, Sequence[str]]  # the names wanted for each of FILTERS; none means all


class Series(NamedTuple):
    cell: str
    variant: str
    workload: str
    dtype: str
    device: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "Series":
        parts = text.split("/")
        if len(parts) != len(cls._fields):
            raise UsageError(f"a series id is {'/'.join(cls._fields)}, got {text!r}")
        return cls(*parts)

    @property
    def is_model_variant(self) -> bool:
        return self.cell == MODEL_CELL and self.workload != OWN_INPUTS

    @property
    def target_name(self) -> str:
        """The name under which a plan has the user's code for it, if it has any."""
        return self.workload if self.is_model_variant else self.variant

    def matches(self, filters: Filters) -> bool:
        return all(v in (filters.get(name) or [v]) for name, v in zip(self._fields, self))


FILTERS = (*Series._fields, "metric")
STORED_FILTERS = (*FILTERS, "benchmark")  # stored results may be another project's


def metric_of(benchmark: str) -> Metric | None:
    """The metric behind an asv benchmark's name; None for a benchmark that is not rnnbench's."""
    name = benchmark.partition("@")[0]
    return next((metric for metric in METRICS if BENCHMARK_PREFIX + metric == name), None)


def require_device_name(device: str) -> None:
    if not re.fullmatch(r"cpu|(cuda|mps|xpu)(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}; choose from cpu, cuda, cuda:N, mps, xpu")
