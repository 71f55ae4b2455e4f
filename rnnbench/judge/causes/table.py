"""Each cause, with its experiment and its advice. The first whose experiment succeeds is named."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rnnbench.judge.answers.locate import locate
from rnnbench.judge.causes import of_calls, of_cells, of_order, of_precision, of_state
from rnnbench.judge.causes.failure import OF_GRADIENTS, OF_VALUES, Explanation, Failure
from rnnbench.judge.evidence import Broken
from rnnbench.judge.laws.differences import SURROGATE
from rnnbench.judge.laws.sequences import HANDOFF
from rnnbench.verdicts import Cause

_MISMATCHES = (*OF_VALUES, *OF_GRADIENTS)
_SMALL: tuple[Cause, ...] = ("forward-mismatch", "backward-mismatch")


@dataclass(frozen=True)
class Known:
    name: Cause
    advice: str  # short enough for pytest to show beside the cause
    experiment: Callable[[Failure], Explanation | None] | None = None  # none for a mere symptom
    explains: tuple[Cause, ...] = ()  # the symptoms for which it is tried


def _cut(failure: Failure) -> tuple[int, str] | None:
    """Every how many steps the gradient is cut, and in which states."""
    if cut := of_cells.cut_in_time(failure):
        return cut.every, " and ".join(cut.states)
    every = of_state.period_of_cut(failure)
    return (every, "the state") if every else None


def _detached_state(failure: Failure) -> Explanation | None:
    if not (cut := _cut(failure)) or cut[0] > 1:
        return None
    return Explanation(f"No gradient crosses from a time step to the one before through {cut[1]}.")


def _truncated_bptt(failure: Failure) -> Explanation | None:
    if not (cut := _cut(failure)):
        return None
    return Explanation(
        f"The gradient through {cut[1]} is cut every {cut[0]} steps.", {"every": cut[0]}
    )


def _reversed_output(failure: Failure) -> Explanation | None:
    return (of_cells if failure.oracle else of_order).reversed_output(failure)


def _padding_leak(failure: Failure) -> Explanation | None:
    return of_cells.padding_leak(failure) or of_state.broken_law("padding-leak", failure)


CAUSES = (
    Known(
        "ignored-strides",
        "Call .contiguous() on each input and cotangent, or give the kernel their strides.",
        of_calls.ignored_strides,
        (*_MISMATCHES, "non-finite"),
    ),
    Known(
        "mode-mismatch",
        "Look for a branch on self.training or torch.is_grad_enabled(), and compare its two sides.",
        of_calls.mode_mismatch,
        (*OF_VALUES, "non-finite"),
    ),
    Known(
        "skipped-dropout",
        "Apply dropout to each layer's output but the last. If a compiler or an export lost it, "
        "stack single layers with nn.Dropout between them.",
        of_cells.skipped_dropout,
        OF_VALUES,
    ),
    Known(
        "reversed-output",
        "Turn the backward direction's outputs round again, each row within its own length. In "
        "Flax that is keep_order=True.",
        _reversed_output,
        OF_VALUES,
    ),
    Known(
        "gru-reset-before",
        "torch computes n = tanh(W_in·x + b_in + r∘(W_hn·h + b_hn)). Apply the reset gate after "
        "the matrix; weights don't carry over between the two forms.",
        of_cells.gru_reset_before,
        OF_VALUES,
    ),
    Known(
        "gate-order",
        "Reorder the gates' rows, in the implementation or in `load`.",
        of_cells.gate_order,
        OF_VALUES,
    ),
    Known(
        "missing-bias",
        "Add that bias, or look for where the conversion or the export lost it.",
        of_calls.lost_bias,
        OF_VALUES,
    ),
    Known(
        "narrow-accumulation",
        "Sum the weight gradients in float32. Under autocast, pass cache_enabled=False or use the "
        "fused layer.",
        of_precision.narrow_accumulation,
        ("backward-mismatch",),
    ),
    Known(
        "nondeterministic",
        "Look for a state, workspace or weights kept between calls, a backward that overwrites "
        "what forward saved, or a random generator of its own.",
        of_calls.nondeterministic,
        (*_MISMATCHES, "row-leak", "future-leak", "padding-leak", HANDOFF),
    ),
    Known(
        "ignored-state",
        "Start from the state that is passed in, in every branch of the code.",
        of_state.ignored_state,
        (*OF_VALUES, HANDOFF),
    ),
    Known(
        "detached-state",
        "Carry the state from step to step without .detach(), .data, .item() or a new tensor.",
        _detached_state,
        (*OF_GRADIENTS, HANDOFF),
    ),
    Known(
        "truncated-bptt",
        "If the truncation is meant, check one chunk at a time. If not, remove the .detach() "
        "between chunks.",
        _truncated_bptt,
        (*OF_GRADIENTS, HANDOFF),
    ),
    Known(
        "ignored-cotangent",
        "Let the backward pass start from that output's cotangent too, and return the output "
        "without .detach().",
        of_calls.ignored_cotangent,
        OF_GRADIENTS,
    ),
    Known(
        "clipped",
        "Remove the clamp or widen it. If it is meant, the reference needs it too; clip gradients "
        "after the backward pass.",
        of_calls.clipped,
        _MISMATCHES,
    ),
    Known(
        "reduced-precision",
        "Look for TF32, autocast, quantised weights or a cast to a narrower dtype. Switch it off, "
        "or give a budget that it must keep.",
        of_precision.reduced_precision,
        _SMALL,
    ),
    Known(
        "row-leak",
        "Look for a reshape in place of a transpose, a sum over the batch axis, or a row index "
        "that is left out.",
        partial(of_state.broken_law, "row-leak"),
        _MISMATCHES,
    ),
    Known(
        "future-leak",
        "Look for a mask that is off by one, padding on the wrong side, or a statistic over time. "
        "If it is meant, give causal=False.",
        partial(of_state.broken_law, "future-leak"),
        _MISMATCHES,
    ),
    Known(
        "padding-leak",
        "Keep the state unchanged on padded steps, reset it between documents, and read each "
        "row's last state at its own length.",
        _padding_leak,
        _MISMATCHES,
    ),
    Known(
        HANDOFF,
        "Check how the initial state enters and what the final one holds, also for one step, and "
        "for several steps after a filled cache.",
        partial(of_state.broken_law, HANDOFF),
        OF_VALUES,
    ),
    Known(
        "step-mismatch",
        "Compare the step's equations with the whole's. It has to return (output, state), unless "
        "it changes its state in place.",
    ),
    Known(
        "relu-at-zero",
        "ReLU has no derivative at 0, so neither slope is wrong. To match another run, spell ReLU "
        "the same way in both, or use an init that leaves no unit at exactly 0.",
    ),
    Known(
        "lossy-form",
        "Look for long running sums that are subtracted or exponentiated. Shorter chunks, or a "
        "wider dtype for those sums, lose less.",
    ),
    Known("within-budget", "Nothing, as long as that budget is what you can afford."),
    Known(
        "scaled-gradient",
        "Look for a backward that runs twice, gradients that are not zeroed, a hook, or a mean in "
        "place of a sum.",
    ),
    Known(
        "missing-gradient",
        "Look for .detach(), .data, torch.no_grad(), a parameter that is rebuilt or unused, or a "
        "backward that returns None.",
    ),
    Known(
        "forward-mismatch",
        "Compare it with the reference, starting at the first value that is off.",
    ),
    Known(
        "backward-mismatch",
        "Check the derivative of what feeds the tensors that are off, and look for .detach() and "
        ".data.",
    ),
    Known("mutated-input", "Clone a tensor before changing it in place."),
    Known("non-finite", "Look for an overflowing exp, a division by zero or uninitialised memory."),
    Known("shared-parameters", "Give the candidate its own copy, as with load_state_dict."),
    Known(
        "different-weights",
        "Copy them first: candidate.load_state_dict(reference.state_dict()). If they are meant "
        "to differ, give a budget.",
    ),
)
_OF_TORCH = (
    "This is torch's own layer: look for a hook or a compiler, or try another torch or device."
)


@np.errstate(all="ignore")
def explained(failure: Failure, out_of_time: Callable[[], bool]) -> Broken:
    broken = failure.broken
    for known in CAUSES:
        if not known.experiment or broken.cause not in known.explains or out_of_time():
            continue
        with suppress(Exception):  # an experiment that the code refuses shows nothing
            if found := known.experiment(failure):
                broken = replace(
                    broken, cause=known.name, reason=found.reason, details=found.details or {}
                )
                break
    if not failure.oracle or broken.basis != "answer":
        return broken
    where, details = locate(failure.oracle)
    return replace(
        broken, reason=f"{broken.reason} {where}".strip(), details=details | broken.details
    )


def advice_for(cause: Cause, by_differences: bool, torchs_own: bool) -> str:
    if torchs_own and cause in _SMALL:
        return _OF_TORCH
    advice = next(known.advice for known in CAUSES if known.name == cause)
    surrogate = by_differences and cause in ("backward-mismatch", "scaled-gradient")
    return f"{advice} {SURROGATE}" if surrogate else advice
