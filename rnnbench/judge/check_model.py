"""`check_model`: any module against finite differences."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS, Format
from rnnbench.errors import one_line
from rnnbench.judge.check import CALLS
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.exact.differences import LIMIT, against_differences
from rnnbench.judge.model_floor import against_float64, misbehaviour, non_finite
from rnnbench.judge.model_modes import Widened
from rnnbench.judge.model_run import BadLossError, Model, ModelLoss, Pass
from rnnbench.judge.report import Report
from rnnbench.judge.running.devices import describe_environment
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated, random_state, replay
from rnnbench.judge.running.placing import WITHOUT_CUDNN, with_backward

_WITHOUT_FLOAT64 = (
    "Finite differences need it: take each dtype from the inputs, or hold the model against a "
    "plain one with compare_models."
)


def check_model(model: nn.Module, *inputs: Any, loss: ModelLoss | None = None) -> Report:
    """Check the gradients of `loss(model(*inputs))`, for a model that has no exact answer.

    It covers each parameter and each input that requires a gradient. The default loss is a random
    projection of every floating-point output.
    """
    subject = with_backward(Model(model, inputs, loss))
    try:
        with isolated(subject.device):
            report = _check(subject)
    except BadLossError:
        raise
    except Exception as error:
        report = failure_report(error)
    return labelled(report, subject)


def labelled(report: Report, subject: Model) -> Report:
    return replace(
        report,
        reason=report.reason if subject.cudnn else f"{report.reason} {WITHOUT_CUDNN}".strip(),
        limit=report.limit or LIMIT,
        subject=type(subject.module).__name__,
        dtype=subject.format.name,
        device=str(subject.device),
        environment=describe_environment(subject.device),
    )


def run_wide(subject: Model, point: Arrays, backward: bool = True) -> Pass:
    """A float64 pass. The mode costs time, so only a model that needs it gets it."""
    try:
        return subject.run(point, torch.float64, backward)
    except RuntimeError:
        return subject.run(point, torch.float64, backward, Widened())


def _check(subject: Model) -> Report:
    point = subject.point()
    passes = [subject.run(point) for _ in range(CALLS)]
    own = passes[-1]
    if (fault := misbehaviour(passes, subject.format)) is not None:
        return fault
    if not math.isfinite(own.loss):
        return Report("wrong", "non-finite", f"The loss is {own.loss}.")
    gradients = [name for name in own.results if name.startswith("grad_")]
    if broken := non_finite({name: own.results[name] for name in gradients}):
        return Report("wrong", "non-finite", f"NaN or infinity in {', '.join(broken)}.")
    try:
        run_wide(subject, point)
        subject.run(point, torch.float64, False, watch := Widened())
    except Exception as error:
        reason = f"The model can't run in float64 ({one_line(error)}). {_WITHOUT_FLOAT64}"
        return Report("inconclusive", reason=reason)
    report = _by_differences(subject, point, watch.narrowest)
    if report.verdict != "wrong" and watch.narrowest.name != "float64":
        reason = f"The model casts to {watch.narrowest.name}, so it can't run in float64."
        return replace(report, verdict="inconclusive", reason=f"{reason} {_WITHOUT_FLOAT64}")
    if not report or subject.dtype == torch.float64:
        return report
    return _in_own_dtype(subject, point, report)


def _by_differences(subject: Model, point: Arrays, precision: Format) -> Report:
    def loss(moved: Arrays) -> tuple[float, float]:
        result = run_wide(subject, moved, backward=False)
        return result.loss, result.size

    results = run_wide(subject, point).results
    gradients = {name: value for name, value in results.items() if name.startswith("grad_")}
    return against_differences(loss, point, gradients, precision, subject.padding())


def _in_own_dtype(subject: Model, point: Arrays, wide: Report) -> Report:
    """`wide` found the float64 gradients right, so they are now the exact answer."""
    subject = replace(subject, same_noise=is_noisy(subject, point))
    narrow = hold_narrow(
        subject, subject.run(point), lambda moved: run_wide(subject, moved).results, point
    )
    if narrow.verdict == "ok":
        return replace(wide, tensors={**narrow.tensors, **wide.tensors})
    # Noise that is drawn in another way, or again during backward, can't be kept equal.
    if subject.same_noise and (
        narrow.cause == "forward-mismatch"
        or not _by_differences(subject, point, FORMATS["float64"])
    ):
        return replace(
            wide,
            reason=(
                f"Checked in float64 only: the model draws other noise in {subject.format.name}."
            ),
        )
    return narrow


def is_noisy(subject: Model, point: Arrays) -> bool:
    replay(subject.device)
    before = random_state()
    subject.run(point, backward=False)
    return random_state() != before


def hold_narrow(
    subject: Model,
    own: Pass,
    solve: Callable[[Arrays], Results],
    point: Arrays,
    peer: Results | None = None,
) -> Report:
    """A pass in the model's own dtype against the float64 answer."""
    report = against_float64(own.results, solve, point, subject.format, peer)
    by_flag = subject.dtype == torch.float32 and own.tf32_allowed
    if (
        report.verdict == "wrong"
        and by_flag
        and against_float64(own.results, solve, point, FORMATS["tf32"])
    ):
        reason = "The result is as accurate as TF32, which torch's flags allow on this device."
        return replace(report, verdict="convention", cause="reduced-precision", reason=reason)
    return report
