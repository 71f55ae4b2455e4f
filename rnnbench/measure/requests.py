"""What the runner asks of a worker, and what it gets back. This module loads without torch.

These are pickled between two Pythons of any versions, so they hold only plain values.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from rnnbench.cases.series import Metric
from rnnbench.measure.plan import Plan, Project
from rnnbench.store.entries import Entry, Environment, Measurement, Operators
from rnnbench.verdicts import Cause, Verdict

Reply = TypeVar("Reply")
ADDRESS = "socket"  # in the worker's current folder


class Request(Generic[Reply]):
    """Any of them may be answered with a `Failure`."""


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    reason: str
    cause: Cause | None = None
    fatal: bool = False  # the process or its device broke down, so the series is not tried again


@dataclass(frozen=True)
class Compiling:
    """Sent while a request is under way: so many seconds of it don't count."""

    seconds: float


@dataclass(frozen=True)
class Started:
    environment: Environment
    methods: dict[Metric, str]  # an old commit of rnnbench measures by its own
    absence: str  # why the device is not here


@dataclass(frozen=True)
class Start(Request[Started]):
    """The first request. All later ones are about this series."""

    plan: Plan
    project: Project
    series: str
    folder: str = ""  # private to its server's workers, which may keep files there


@dataclass(frozen=True)
class Locate(Request[Plan]):
    """The plan, with only those places for the series that serve in this project."""


@dataclass(frozen=True)
class OwnDtype(Request[str]):
    """That in which a whole model comes."""


@dataclass(frozen=True)
class Judged:
    entry: Entry  # with the verdict and all three errors
    modules: dict[str, str]  # where each one lies that the code imported


@dataclass(frozen=True)
class Judge(Request[Judged]):
    pass


@dataclass(frozen=True)
class CheckOtherSizes(Request[Entry]):
    """The default check of a user's code: its verdict, cause and reason, and any fault."""


@dataclass(frozen=True)
class Profiled:
    memory: Measurement
    operators: dict[Metric, Operators]
    modules: dict[str, str]


@dataclass(frozen=True)
class Profile(Request[Profiled]):
    pass


@dataclass(frozen=True)
class Time(Request[Measurement]):
    """One round of samples, or the one compile time."""

    metric: Metric


@dataclass(frozen=True)
class Turn(Request[float]):
    """One sample. The step stays warm until another metric is asked for."""

    metric: Metric
