"""The law for code with no exact answer: its gradients are those of its own outputs."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import tensor_of
from rnnbench.checks import DIFFERENCES, GRADIENTS
from rnnbench.judge.answers.differences import LIMIT, Probed, against_differences, typical
from rnnbench.judge.comparing.budgets import by_number
from rnnbench.judge.comparing.symptoms import non_finite, symptom
from rnnbench.judge.discrepancy import Figures, finite, largest, not_finite, or_zero
from rnnbench.judge.evidence import Broken, Held, NotTried, Outcome, Unclear
from rnnbench.judge.subjects.caller import FLOAT32, FLOAT64, Caller, Run, cotangents_for
from rnnbench.judge.subjects.inputs import Inputs, is_whole
from rnnbench.judge.subjects.protocol import How, Path

SURROGATE = f'For a surrogate gradient, give skip=["{DIFFERENCES}"].'
_MASK = "it holds only whole numbers and gets no gradient, as a mask does"
_FAINT = (
    "The gradient of {} is too faint to move the outputs past their rounding, so a wrong one would "
    "pass unseen. Use a shorter sequence, other weights, or a reference."
)


def by_differences(caller: Caller, inputs: Inputs, how: How) -> list[Outcome]:
    how = replace(how, path=Path())
    outcomes = _at_best_precision(caller, inputs, how)
    if isinstance(outcomes[0], Held) or not (names := _updating_themselves(caller, inputs, how)):
        return outcomes
    why = "it updates a buffer that it computes with, so it was checked in evaluation mode"
    gaps = [NotTried(f"training: {name}", why) for name in sorted(names)]
    return [*_at_best_precision(caller, inputs, replace(how, resting=names)), *gaps]


def _updating_themselves(caller: Caller, inputs: Inputs, how: How) -> frozenset[str]:
    """Spectral normalisation, for one, leaves that update out of its gradient by design."""
    with caller.opened(inputs, how) as session:
        first = session.forward(inputs)
        if not (updated := first.seen().updated):
            return updated
        before, after = first.outputs(), session.forward(inputs).outputs()
    if all(np.array_equal(or_zero(before[name]), or_zero(after[name])) for name in before):
        return frozenset()  # as with batch normalisation, whose statistics are only kept
    return updated


def _at_best_precision(caller: Caller, inputs: Inputs, how: How) -> list[Outcome]:
    wide = caller.wide
    if wide.format is None and inputs.precision.narrow:
        reason = f"Finite differences need float32 at least, and {wide.hidden}. Give a reference."
        return [Unclear(reason)]
    if wide.format != FLOAT64:
        return _Differences(caller, inputs, how, FLOAT32, careful=True).outcomes()
    with suppress(RuntimeError, AssertionError):
        outcomes = _Differences(caller, inputs, how, FLOAT64, careful=False).outcomes()
        if isinstance(outcomes[0], Held):
            return outcomes
    outcomes = _Differences(caller, inputs, how, FLOAT64, careful=True).outcomes()
    if isinstance(outcomes[0], Held) or not wide.hidden:
        return outcomes
    coarse = _Differences(caller, inputs, how, FLOAT32, careful=True).outcomes()  # it may round so
    return outcomes if isinstance(coarse[0], Unclear) else coarse


def _is_binary(values: np.ndarray) -> bool:
    return set(np.unique(values)) == {0, 1}


@dataclass(frozen=True)
class _Differences:
    caller: Caller
    inputs: Inputs
    how: How
    precision: Format
    careful: bool  # otherwise it saves time by building no graph, which most code doesn't mind

    def _run(self, inputs: Inputs) -> Run:
        return self.caller.recall(inputs, self.caller.widened(self.how, self.careful))

    def _outputs(self, moved: Arrays) -> Arrays:
        how = replace(self.how, backward=False, inference=not (self.careful or self.how.derived))
        run = self.caller.run(self.inputs.having(moved), self.caller.widened(how, self.careful))
        return {name: or_zero(value) for name, value in run.outputs.items()}

    @np.errstate(all="ignore")
    def outcomes(self) -> list[Outcome]:
        run, point = self._run(self.inputs), self.inputs.floats
        if broken := not_finite(run.gradients):
            return [non_finite(broken)]
        given = cotangents_for(self.inputs, run.outputs)

        def loss(moved: Arrays) -> tuple[float, float]:
            outputs = run.outputs if moved is point else self._outputs(moved)
            products = (or_zero(outputs[name]) * given[name] for name in given)
            terms = [np.nan_to_num(product, nan=np.nan, posinf=0, neginf=0) for product in products]
            return float(sum(map(np.sum, terms))), float(sum(map(np.linalg.norm, terms)))

        possible = [name for name in run.gradients if self._may_be_mask(name, run)]
        masks = [
            name for name in possible if self.inputs.lengths or _is_binary(point[tensor_of(name)])
        ]
        gradients = {name: value for name, value in run.gradients.items() if name not in masks}
        probed = against_differences(loss, point, gradients, self.precision, run.seen.padding_rows)
        # Other whole numbers may be a mask or lengths too, if the outputs jump with them.
        masks += [name for name in possible if name in probed.unsettled]
        return [*self._told(probed, run, masks), *(NotTried(name, _MASK) for name in masks)]

    def _may_be_mask(self, gradient: str, run: Run) -> bool:
        name = tensor_of(gradient)
        slot, values = self.inputs.slots.get(name), self.inputs.arrays[name]
        if not slot or slot.asked or slot.is_state or run.gradients[gradient] is not None:
            return False
        return is_whole(values) and bool(values.any())

    def _told(self, probed: Probed, run: Run, masks: list[str]) -> list[Outcome]:
        figures = Figures(probed.tensors, LIMIT)
        if off := {name: probe for name, probe in probed.off.items() if name not in masks}:
            claimed = {name: probe.claimed for name, probe in off.items()}
            measured = {name: probe.measured for name, probe in off.items()}
            found = symptom(
                claimed, measured, {n: LIMIT * p.floor for n, p in off.items()}, figures
            )
            reason = f"By finite differences: {found.reason}"
            found = replace(found, reason=reason, basis="differences", checked=(GRADIENTS,))
            errors = {name: probed.tensors[name].relative_error for name in off}
            return [by_number(self.caller, errors, found)]
        if unsettled := [tensor_of(name) for name in probed.unsettled if name not in masks]:
            reason = (
                f"Finite differences don't settle for {', '.join(unsettled)}: the loss has a kink "
                "at this point (such as a ReLU input of exactly 0), or is chaotic. Try other "
                f"inputs or weights, or a shorter sequence. {SURROGATE}"
            )
            return [Unclear(reason, figures=figures)]
        silent = [name for name in probed.unseen if not or_zero(run.gradients[name]).any()]
        if missing := self._followed(silent, run):
            reason = (
                f"The outputs follow {', '.join(map(tensor_of, missing))}, but no gradient comes."
            )
            return [Broken("missing-gradient", reason, figures, missing[0], basis="differences")]
        faint = self._real([name for name in probed.unseen if name not in silent], run)
        seen = tuple(name for name in probed.tensors if name not in (*faint, *masks))
        gaps = [NotTried(name, _FAINT.format(tensor_of(name)), promised=True) for name in faint]
        return [Held((GRADIENTS, DIFFERENCES), figures, seen), *gaps]

    def _real(self, faint: list[str], run: Run) -> list[str]:
        """Those that are more than what rounding leaves of a zero, which is never steady."""
        if not faint:
            return []
        near = self._run(self.inputs.nudged(1e-4, 0)).gradients

        def is_steady(name: str) -> bool:
            gradient = or_zero(run.gradients[name])
            return largest(or_zero(near[name]) - gradient) < 0.1 * largest(gradient)

        steady = list(filter(is_steady, faint))
        return steady + self._followed([name for name in faint if name not in steady], run)

    def _followed(self, gradients: list[str], run: Run) -> list[str]:
        """Those whose tensor the outputs follow faintly and evenly, over steps of any length.

        Rounding is not even in both directions, and a threshold is not faint.
        """
        counting = cotangents_for(self.inputs, run.outputs)
        unit = (FLOAT32 if self.caller.wide.hidden else self.precision).roundoff

        def flat(outputs: dict[str, np.ndarray | None] | Arrays) -> np.ndarray:
            return np.concatenate([finite(outputs[n])[c != 0].ravel() for n, c in counting.items()])

        def moved(names: list[str], step: float) -> np.ndarray:
            random, arrays = np.random.RandomState(2), {}
            for name in map(tensor_of, names):
                value = self.inputs.arrays[name]
                direction = np.asarray(random.standard_normal(value.shape))
                if name in run.seen.padding_rows:
                    direction[run.seen.padding_rows[name]] = 0
                arrays[name] = np.asarray(value + step * typical(value) * direction)
            return flat(self._outputs(arrays))

        def follows(name: str, step: float) -> bool:
            with suppress(Exception):  # such numbers may be invalid for it
                up, down = moved([name], step) - centre, centre - moved([name], -step)
                change = largest(up + down) / largest(centre)
                if 32 * unit < change < 1e3 * unit ** (2 / 3) * step:
                    halves = moved([name], step / 2) - moved([name], -step / 2)
                    uneven = max(map(np.linalg.norm, (up - down, up + down - 2 * halves)))
                    return bool(uneven < 0.2 * np.linalg.norm(up + down))
            return False

        if not gradients:
            return []
        centre = flat(dict(run.outputs))
        with suppress(Exception):
            if np.array_equal(moved(gradients, 100), centre):  # they are not used at all
                return []
        return [name for name in gradients if any(follows(name, step) for step in (0.01, 1, 100))]
