"""Runs a subject, and finds out by running it what decides how it can be judged."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS, Format
from rnnbench.cases.variant_names import OTHER_KERNELS
from rnnbench.checks import Budget
from rnnbench.errors import UsageError, one_line
from rnnbench.judge.discrepancy import Results, differing, finite, largest, or_zero
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import (
    COMPILED,
    INTERPRETED,
    How,
    NoBackwardInEvaluationError,
    Pass,
    Path,
    Seen,
    Session,
    Subject,
    Switch,
)

FLOAT64, FLOAT32 = FORMATS["float64"], FORMATS["float32"]
_REMEMBERED_RUNS = 4


@dataclass(frozen=True)
class Run:
    outputs: Results
    gradients: Results = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    repeats: tuple["Run", ...] = ()  # of further equal calls

    @property
    def results(self) -> Results:
        return {**self.outputs, **self.gradients}


Way = Callable[[Inputs, How], Run]


def cotangents_for(inputs: Inputs, outputs: Results) -> Arrays:
    drawn = inputs.cotangents({name: np.shape(or_zero(value)) for name, value in outputs.items()})
    return {name: or_zero(value) for name, value in inputs.counted(drawn).items()}


def finished(started: Pass, inputs: Inputs, how: How, keep: bool = False) -> Run:
    """The results of a forward pass, after its backward pass."""
    outputs, gradients = inputs.counted(started.outputs()), {}
    if how.backward:
        given, scale = cotangents_for(inputs, outputs), how.path.scale
        if how.path.zeros_left_out:
            given = {name: value for name, value in given.items() if value.any()}
        if scale == 1:
            gradients = dict(started.backward(given, keep))
        else:
            found = started.backward({name: scale * value for name, value in given.items()}, keep)
            gradients = {n: None if value is None else value / scale for n, value in found.items()}
    return Run(outputs, gradients, started.seen())


@dataclass(frozen=True)
class Wide:
    """How far code can be run in a wider format than its own."""

    format: Format | None  # the widest in which its results count
    hidden: str = ""  # why not all of its arithmetic is known to be in float64
    casts: Format = FLOAT64
    constants: Format = FLOAT64
    narrows: Literal["forward", "both"] | None = None


class Caller:
    """A subject, with what has been learnt of it. `inputs` and `how` are a first, small call."""

    def __init__(
        self, subject: Subject, inputs: Inputs, how: How, wide: Wide | None = None
    ) -> None:
        self.subject, self._inputs, self._how = subject, inputs, how
        self._wide = wide  # found on first use, unless it is given
        self.off: frozenset[Switch] = frozenset()  # in all of its runs
        self.budget: Budget | None = None
        self.values_alone = False  # are compared, so its whole numbers count too
        self.coarse = ""  # the format in which it is known to compute, whatever it is handed
        self.coarse_error = 0.0  # a relative one, which that has explained on other inputs
        self.kernel = ""  # of Triton, once one was launched. That may be only at some sizes.
        self.library = ""  # that computed its first run with a graph
        self.untuned = self.random = self.closes_over = False
        self.unjudged: tuple[str, ...] = ()
        self._recent: dict[tuple[Inputs, How], Run] = {}

    def recall(self, inputs: Inputs, how: How) -> Run:
        """As `run`, unless it has just run so. The first of several calls serves for one."""
        key = inputs, replace(how, path=replace(how.path, calls=1)) if how.path.calls > 1 else how
        run = self._recent.pop(key, None)
        if run is None or how.path.calls > 1:
            run = self.run(inputs, how)
        self._recent[key] = replace(run, repeats=()) if run.repeats else run
        if len(self._recent) > _REMEMBERED_RUNS:
            del self._recent[next(iter(self._recent))]
        return run

    def opened(self, inputs: Inputs, how: How) -> AbstractContextManager[Session]:
        if self.off or self.random:
            path = replace(how.path, off=how.path.off | self.off)
            how = replace(how, path=path, same_noise=self.random)
        nested = self.values_alone or callable(self.budget)
        return self.subject.opened(inputs, replace(how, nested=True) if nested else how)

    def run(self, inputs: Inputs, how: How) -> Run:
        try:
            run = self._run(inputs, how)
        except NoBackwardInEvaluationError:
            self.off |= {"cudnn"}
            run = self._run(inputs, how)
        except (RuntimeError, AssertionError):
            if how.wide != FLOAT64 or how.widened == "both":
                raise
            run = self._run(inputs, replace(how, widened="both"))  # it may cast for some inputs
        if run.seen.kernel in (COMPILED, INTERPRETED):
            self.kernel = run.seen.kernel
        if (how.backward or run.seen.kernel in OTHER_KERNELS) and not (self.library or how.wide):
            self.library = run.seen.kernel
        self.untuned |= run.seen.untuned
        self.closes_over |= run.seen.closes_over
        self.unjudged = run.seen.unjudged
        if run.seen.drawn and not self.random:
            self.random = True
            return self.run(inputs, how)
        return run

    def _run(self, inputs: Inputs, how: How) -> Run:
        with self.opened(inputs, how) as session:
            runs = [finished(session.forward(inputs), inputs, how)]
            # State in registered buffers is there by design, and makes later calls differ.
            while len(runs) < how.path.calls and not (
                runs[-1].seen.mutated or runs[0].seen.updated
            ):
                runs.append(_repeated(session.forward(inputs), inputs, how, runs[0]))
        return replace(runs[0], repeats=tuple(runs[1:])) if runs[1:] else runs[0]

    @property
    def wide(self) -> Wide:
        if self._wide is None:
            self._wide = self._survey()
        if not self.kernel:
            return self._wide
        # A kernel may take float64, and return garbage.
        widest = None if self._wide.format == FLOAT64 else self._wide.format
        return Wide(widest, "it runs Triton kernels")

    @property
    def is_exact(self) -> bool:
        """Whether all of its arithmetic can be seen to run in float64."""
        return not self.wide.hidden

    @property
    def known_hidden(self) -> str:
        """`wide.hidden`, where it takes no further run to say."""
        return self.wide.hidden if self._wide or self.kernel else ""

    def widened(self, how: How, careful: bool = False) -> How:
        """`how`, in the widest format. Only `careful` watches for casts that were not yet seen."""
        wide = self.wide
        passes = "both" if careful else wide.narrows
        return replace(how, wide=wide.format, widened=passes if wide.format == FLOAT64 else None)

    @cached_property
    def watched(self) -> Seen:
        """What its first forward pass does, in the caller's own dtype."""
        return self.run(self._inputs, replace(self._how, backward=False, watched=True)).seen

    def _survey(self) -> Wide:
        how = replace(self._how, path=Path())
        try:
            if self.kernel:
                raise RuntimeError("a kernel's results there would not count")
            run = self.run(self._inputs, replace(how, wide=FLOAT64, widened="both"))
            hidden = "it calls code outside torch" if run.seen.leaves_framework else ""
            if hidden and not _resembles(run, self.run(self._inputs, replace(how, backward=False))):
                raise RuntimeError("it returns other values there")
        except UsageError:
            raise
        except Exception as error:
            why = f"it does not run in float64 ({one_line(error)})"
            if self._inputs.precision.narrow:
                with suppress(Exception):
                    self.run(self._inputs, replace(how, wide=FLOAT32))
                    return Wide(FLOAT32, why)
            return Wide(None, why)
        seen = run.seen
        return Wide(FLOAT64, hidden, seen.casts, seen.constants, seen.narrows)

    def has_same_noise_in_float64(self, inputs: Inputs, how: How) -> bool:
        """Whether another seed moves its outputs alike in its own dtype and in the widest."""

        def change(how: How) -> np.ndarray:
            how = replace(how, backward=False)
            a, b = (self.run(inputs, replace(how, seed=seed)).outputs for seed in (0, 1))
            return np.concatenate([(finite(a[name]) - finite(b[name])).ravel() for name in a])

        narrow, wide = change(how), change(self.widened(how))
        return bool(np.linalg.norm(narrow - wide) <= 0.25 * np.linalg.norm(wide))


def _repeated(started: Pass, inputs: Inputs, how: How, first: Run) -> Run:
    """A state that survives a call changes the outputs, and may bring a used-up graph along."""
    outputs = inputs.counted(started.outputs())
    try:
        return finished(started, inputs, how)
    except RuntimeError:
        if not differing(outputs, first.outputs, 0.0):
            raise
        return replace(first, outputs=outputs)


def _resembles(wide: Run, narrow: Run) -> bool:
    """A compiled kernel may take float64 without complaint, and return garbage."""
    return all(
        largest(or_zero(wide.outputs.get(name)) - value) <= 0.1 * largest(value)
        for name, value in narrow.outputs.items()
        if value is not None and np.isfinite(value).all()
    )
