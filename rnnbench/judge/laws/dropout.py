"""Dropout at a rate strictly between 0 and 1, which has no exact answer."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rnnbench.cases.formats import FORMATS
from rnnbench.judge.causes.plain import Diagnosis
from rnnbench.judge.discrepancy import largest
from rnnbench.judge.exact import oracle
from rnnbench.judge.exact.differences import against_differences
from rnnbench.judge.exact.fit import Fit, Problem
from rnnbench.judge.report import Report
from rnnbench.judge.running.calling import Subject

_SAMPLES = 16


def judge_training(subject: Subject, plain: Problem) -> Report | None:
    """What is amiss with dropout on, if anything. `plain` is the problem without dropout."""
    arrays, names = plain.arrays, subject.case.output_names
    with subject.session(arrays) as session:
        first, second = session.run(), session.run()
    samples: Any = [
        subject.once(arrays, backward=False, seed=seed).outputs for seed in range(_SAMPLES)
    ]
    if first.mutated:
        return Report("wrong", "mutated-input", f"The call changed {', '.join(first.mutated)}.")
    if not all(value is None or np.isfinite(value).all() for value in first.results.values()):
        return Report("wrong", "non-finite", "NaN or infinity appears once dropout is on.")
    narrowed = first.tf32_allowed and plain.precision.name == "float32"
    allowing = plain.supposing(precision=FORMATS["tf32"]) if narrowed else plain
    fit = Fit(allowing, {name: first.results[name] for name in names})
    allowed = fit.limit * fit.tensors["output"].floor
    if largest(samples[0]["output"] - second.results["output"]) > allowed:
        reason = "Equal calls dropped different units, with the random state replayed."
        return Report("wrong", "nondeterministic", reason)
    if found := _misapplied(subject, plain, samples, fit):
        return Report("wrong", found.cause, found.reason)
    report = _by_differences(replace(subject, dtype=torch.float64), plain)
    return None if report else report


def _misapplied(subject: Subject, plain: Problem, samples: list[Any], fit: Fit) -> Diagnosis | None:
    """Compare the outputs under many masks with the oracle's under masks of its own."""
    case, exact = subject.case, plain.trace.outputs
    first_layer = slice(case.directions)
    moved = largest(samples[0]["h_n"][first_layer] - exact["h_n"][first_layer])
    if moved > fit.limit * fit.tensors["h_n"].floor:
        reason = "In training, the first layer's state changes; dropout belongs between layers."
        return Diagnosis("forward-mismatch", reason)
    random = np.random.RandomState(0)
    shape = (case.num_layers - 1, case.seq_len, case.batch, case.directions * case.output_size)

    def oracle_output(masks: np.ndarray) -> np.ndarray:
        return oracle.forward(case, plain.arrays, dropout=[1.0, *masks]).outputs["output"]

    kept = (random.uniform(size=shape) >= case.dropout for _ in samples)
    expected = [oracle_output(mask / (1 - case.dropout)) for mask in kept]
    got: list[np.ndarray] = [sample["output"] for sample in samples]
    floor = fit.tensors["output"].floor
    moves = [
        [largest(value - exact["output"]) / floor for value in side] for side in (got, expected)
    ]
    if max(moves[0]) < fit.limit / 2 and np.median(moves[1]) > 2 * fit.limit:
        return Diagnosis(
            "skipped-dropout",
            "In training, the output is the same as without dropout, "
            f"though the rate is {case.dropout}.",
        )
    # How much of the lower layers' signal arrives, and how much noise comes with it.
    signal = exact["output"] - oracle_output(np.zeros(shape))
    energy = float((signal**2).sum())
    if largest(signal) < 4 * fit.limit * floor:
        return None
    ours, theirs = (
        (np.array(side) - exact["output"]).reshape(_SAMPLES, -1) for side in (got, expected)
    )
    shares = [moved @ signal.ravel() / energy for moved in (ours, theirs)]
    noises = [np.sqrt((moved**2).sum(axis=1) / energy) for moved in (ours, theirs)]
    for a, b in (shares, noises):
        spread = np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / _SAMPLES)
        if signal.size >= 32 and abs(a.mean() - b.mean()) > 7 * spread + 0.05:
            return Diagnosis(
                "forward-mismatch",
                f"Over {_SAMPLES} masks, the output does not vary as with a dropout of "
                f"{case.dropout}: check the rate, and the scaling by 1 / (1 − rate).",
            )
    return None


def _by_differences(subject: Subject, plain: Problem) -> Report:
    arrays = plain.arrays

    def loss(point: Any) -> tuple[float, float]:
        outputs: Any = subject.once(point, backward=False).outputs
        terms: Any = [outputs[name] * arrays[f"grad_{name}"] for name in outputs]
        return sum(term.sum() for term in terms), sum(float(np.linalg.norm(term)) for term in terms)

    try:
        gradients = subject.once(arrays).gradients
    except (RuntimeError, TypeError, AssertionError):
        reason = (
            "Gradients under random dropout are checked by finite differences in float64, in which "
            "this implementation does not run. Use a dropout of 0 or 1."
        )
        return Report("inconclusive", reason=reason)
    return against_differences(loss, arrays, gradients)
