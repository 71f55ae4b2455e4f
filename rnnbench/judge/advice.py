"""What to do about each cause. Each is short enough for pytest to show beside the cause."""

from rnnbench.verdicts import Cause

_ADVICE: dict[Cause, str] = {
    "relu-at-zero": "ReLU has no derivative at 0, so neither slope is wrong. To match another run, "
    "spell ReLU the same way in both, or use an init that leaves no unit at exactly 0.",
    "reduced-precision": "Look for TF32, autocast or a cast to a narrower dtype, and switch it off "
    "where you need every digit.",
    "narrow-accumulation": "Sum the weight gradients in float32. Under autocast, pass "
    "cache_enabled=False or use the fused layer.",
    "lossy-form": "Look for long running sums that are subtracted or exponentiated. Shorter "
    "chunks, or a wider dtype for those sums, lose less.",
    "detached-state": "Carry the state from step to step without .detach(), .data, .item() or a "
    "new tensor.",
    "truncated-bptt": "If the truncation is meant, check one chunk at a time. If not, remove the "
    ".detach() between chunks.",
    "scaled-gradient": "Look for a backward that runs twice, gradients that are not zeroed, a "
    "hook, or a mean in place of a sum.",
    "missing-gradient": "Look for .detach(), .data, torch.no_grad(), a parameter that is rebuilt "
    "or unused, or a backward that returns None.",
    "ignored-state": "Start from the state that is passed in, in every branch of the code.",
    "ignored-cotangent": "Let the backward pass start from that output's cotangent too, and return "
    "the output without .detach().",
    "clipped": "Remove the clamp or widen it. If it is meant, the reference needs it too; clip "
    "gradients after the backward pass.",
    "gate-order": "Reorder the gates' rows, in the implementation or in `load`.",
    "gru-reset-before": "torch computes n = tanh(W_in·x + b_in + r∘(W_hn·h + b_hn)). "
    "Apply the reset gate after the matrix; weights don't carry over between the two forms.",
    "skipped-dropout": "Apply dropout to each layer's output but the last. If a compiler or an "
    "export lost it, stack single layers with nn.Dropout between them.",
    "forward-mismatch": "Compare it with the reference, starting at the first value that is off.",
    "backward-mismatch": "Check the derivative of what feeds the tensors that are off, and look "
    "for .detach() and for in-place changes through .data.",
    "future-leak": "Look for a mask that is off by one, padding on the wrong side, or a statistic "
    "over time. If it is meant, give causal=False.",
    "row-leak": "Look for a reshape in place of a transpose, a sum over the batch axis, or a row "
    "index that is left out.",
    "padding-leak": "Keep the state unchanged on padded steps, reset it between documents, and "
    "read each row's last state at its own length.",
    "state-handoff": "Check how the initial state enters and what the final one holds, also for "
    "one step, and for several steps after a filled cache.",
    "mode-mismatch": "Look for a branch on self.training or torch.is_grad_enabled(), and compare "
    "its two sides.",
    "nondeterministic": "Look for a state, workspace or weights kept between calls, a backward "
    "that overwrites what forward saved, or a random generator of its own.",
    "mutated-input": "Clone a tensor before changing it in place.",
    "non-finite": "Look for an overflowing exp, a division by zero or uninitialised memory.",
    "shared-parameters": "Give the candidate its own copy, as with load_state_dict.",
    "different-weights": "Copy them first: candidate.load_state_dict(reference.state_dict()).",
}
_OF_CELL = "Compare the equations with torch's, starting at the first step that is off."
_OF_TORCH = (
    "This is torch's own layer: look for a hook or a compiler, or try another torch or device."
)


def advice_for(cause: Cause | None, of_cell: bool, of_torch: bool) -> str:
    if of_torch and cause in ("forward-mismatch", "backward-mismatch"):
        return _OF_TORCH
    if of_cell and cause == "forward-mismatch":
        return _OF_CELL
    return _ADVICE[cause] if cause else ""
