"""What each word on the page means. docs/terms.md has `TERMS`, and links to the other names."""

from collections.abc import Mapping

from rnnbench.cases.series import Series
from rnnbench.history.table.workloads import shape_words
from rnnbench.recurrences.built_in import DESCRIPTIONS
from rnnbench.store.entries import Shape

TERMS = {
    # What is measured
    "series": "One way to compute one workload: cell/variant/workload/dtype/device.",
    "cell": "The recurrence that is computed, such as lstm or gla.",
    "variant": "One way to compute a cell, such as torch's fused layer or a plain loop.",
    "workload": "A named set of sizes and options.",
    "dtype": "The number format of the inputs and weights.",
    "device": "Where it runs, such as cpu or cuda.",
    "machine": "The hardware. Times compare only on one machine.",
    "environment": "What is installed around the code: torch and other packages.",
    "metric": "What is measured of a series: a time, memory or an error.",
    "training step": "The time of one forward and one backward pass.",
    "inference": "The time of one forward pass without gradients.",
    "compile time": "What the first call takes to compile. It is timed once, so it is noisy.",
    "first call": "The time of a first inference and training step at a length that is new.",
    "memory": "The most that tensors take in a training step; of a model's variant, in inference.",
    "gradient error": "How far the gradients are from the exact ones, relative to their size.",
    "output error": "How far the outputs are from the exact ones, relative to their size.",
    "floor": "The error that rounding alone causes, however right the code is.",
    "drift": "The largest error, in multiples of the floor. Right code stays near 1.",
    "limit": "The most drift that rounding can explain.",
    "budget": "The relative error that you can afford.",
    # Verdicts
    "verdict": "Whether the outputs and gradients are right.",
    "cause": "The kind of fault, or of legitimate choice, that explains a difference.",
    "ok": "Rounding explains every difference from the exact answer. Another project's: it ran.",
    "convention": "It differs from the exact answer only by a legitimate choice.",
    "wrong": "It differs by more than rounding explains.",
    "error": "It raised, crashed, or returned the wrong shape.",
    "inconclusive": "This workload can't tell right from wrong.",
    "unsupported": "The device, dtype or API is absent, so it was skipped.",
    "unknown": "A value is stored, but its verdict is lost.",
    # Over time
    "noise": "How far a time moves between runs of the same code.",
    "baseline": "What a ratio refers to: an earlier build, or among variants the usual one.",
    "paired": "Timed in turns with a baseline build, which cancels the machine's changing load.",
    "shown time": "A paired time's ratio to its baseline, times that baseline's typical seconds.",
    "unpaired": "Timed alone, so the machine's load may be part of any change.",
    "ratio": "The newer value over the older one. Above 1 is slower or larger.",
    "regression": "A new or larger fault, a changed answer, or more time, memory or error.",
    "finding": "One cause, with all the series that it moved.",
    "unconfirmed": "Too few runs have followed to be sure that it lasts.",
    "recovered": "A later commit or version mended it.",
    "no longer measured": "Recent runs lack its series, so it is history.",
    "accepted": "Marked as known, with a reason, by `rnnbench accept` or `compare --accept`.",
    "answer": "The outputs and gradients. Two runs' are compared by a sketch of each.",
    "operators": "The torch operations in one step whose number of calls changed most.",
}
SHOWN_TIMES = (
    "Paired times are given as their shown time, which is free of the machine's changing load. "
    "The measured time stands beside it."
)
KINDS = {
    "slower": "A time rose, by more than its noise.",
    "faster": "A time fell, by more than its noise.",
    "answer changed": "Code with no reference computes something else from the same numbers.",
    "more wrong": "It was wrong before, and now is so by more, or in more places.",
    "fails at other sizes": "The default check no longer passes, at sizes that are not timed.",
    "creeping": "It grew a little at a time, with no one commit to blame.",
    "more memory": "It takes more memory than before.",
    "less memory": "It takes less memory than before.",
    "larger error": "A rounding error grew at least fourfold, and the verdict still passes.",
    "smaller error": "A rounding error shrank at least fourfold.",
    "changed": "A value moved, but the machine or the benchmark did too, or neither way is worse.",
    "verdict changed": "The results were judged otherwise before.",
    "drift grew past its limit": "It has lost so much precision that it is now wrong.",
    "started failing": "It now raises or crashes, or returns the wrong shape.",
    "stopped being measured": "It is now skipped, or absent from the runs.",
    "fault": "Wrong or failing ever since it was first measured.",
}
CAUSES = {
    "relu-at-zero": "ReLU takes another slope at exactly 0, where any is legitimate.",
    "reduced-precision": "It is only as accurate as a narrower number format.",
    "narrow-accumulation": "Gradients are summed over time in 16 bits.",
    "missing-bias": "The result is what it would be without one of its biases.",
    "reversed-output": "A backward direction's outputs are in reverse order of time.",
    "within-budget": "It differs by more than rounding, and by no more than its budget.",
    "lossy-form": "The same function, in a form that loses more to rounding.",
    "detached-state": "No gradient crosses from one time step to the one before.",
    "truncated-bptt": "Gradients are cut off every few time steps.",
    "scaled-gradient": "A gradient is a constant multiple of the true one.",
    "missing-gradient": "A tensor gets no gradient at all.",
    "ignored-state": "It computes as if the initial state were zero.",
    "ignored-cotangent": "The gradients leave out one output, usually the final state.",
    "ignored-strides": "It is right only for tensors that are contiguous in memory.",
    "clipped": "Values or gradients are right until they reach a bound.",
    "gate-order": "The gates' weights are read in another order.",
    "gru-reset-before": "The reset gate is applied before the matrix, where torch does so after.",
    "skipped-dropout": "The outputs are those with no dropout between the layers.",
    "forward-mismatch": "The outputs differ, and no known fault fits.",
    "backward-mismatch": "The outputs are right and the gradients differ; no known fault fits.",
    "future-leak": "An output depends on later time steps.",
    "row-leak": "One row of the batch depends on the others.",
    "padding-leak": "Padding changes the results of a sequence.",
    "state-handoff": "Running in pieces, with the state carried, differs from running whole.",
    "step-mismatch": "The step function, called for each step, differs from the whole sequence.",
    "mode-mismatch": "Values differ under no_grad, or between training and evaluation.",
    "nondeterministic": "Equal calls give different results.",
    "mutated-input": "It changes one of its arguments.",
    "non-finite": "A result is NaN or infinite.",
    "shared-parameters": "Both models use the same parameters, so nothing was compared.",
    "different-weights": "The models have different weights, so nothing was compared.",
    "no-target": "This commit lacks the measured code, or calls it otherwise, so it doesn't apply.",
    "needs-gpu": "The code runs only on a GPU, so its series on the CPU is skipped.",
}
CELLS = {
    "rnn_tanh": "A plain recurrent layer with tanh.",
    "rnn_relu": "A plain recurrent layer with ReLU.",
    "gru": "The gated recurrent unit.",
    "lstm": "The long short-term memory layer.",
    **DESCRIPTIONS,
}
VARIANTS = {
    "fused": "torch's own layer, such as nn.LSTM.",
    "native": "torch's own layer, with oneDNN and cuDNN off.",
    "stepwise": "One time step at a time.",
    "stacked": "torch's layer, as single layers in a chain.",
    "functional": "torch's layer, through functional_call.",
    "cells": "A loop over torch's cell, such as nn.LSTMCell.",
    "loop": "The equations as a loop of tensor operations.",
    "premultiplied": "A loop, with all inputs projected in one product.",
    "chunked-gates": "A loop that splits the gates with chunk.",
    "inplace": "A loop that computes the gates in place, on slices.",
    "unsafe-inplace": "A loop that computes the gates in place, on unsafe_chunk.",
    "clamp": "ReLU spelled as clamp.",
    "maximum": "ReLU spelled as maximum.",
    "manual-bptt": "A backward pass that is run step by step.",
    "checkpointed": "Steps are computed again in the backward pass, to save memory.",
    "custom-backward": "A backward pass that is derived by hand.",
    "scripted": "Compiled by TorchScript.",
    "compiled": "Compiled by torch.compile.",
    "exported": "Through torch.export, with its decompositions.",
    "scan": "Through torch's scan operator.",
    "autocast": "torch's layer under autocast.",
    "autocast-cells": "A loop over torch's cell under autocast.",
    "autocast-rehearsed": "A loop under autocast, run once without gradients first.",
    "tf32": "torch's layer on CUDA, with TF32 on.",
    "ieee": "torch's layer on CUDA, with TF32 off.",
    "parallel-scan": "Joins time steps in pairs, in a logarithmic number of rounds.",
    "log-space": "Running sums of logarithms, as in minGRU.",
    "chunked": "Several time steps at once, with a state between these chunks.",
    "eager": "A whole model, as it is.",
    "bfloat16": "A whole model, cast to bfloat16.",
    "float16": "A whole model, cast to float16.",
    "int8": "A whole model, with its linear and recurrent layers quantised.",
    "onnxruntime": "Run by ONNX Runtime.",
    "flax": "Flax's layer, on JAX.",
    "keras-jax": "Keras's layer, on JAX.",
    "keras-torch": "Keras's layer, on torch.",
    "lax-scan": "JAX's loop over time steps.",
    "associative-scan": "JAX's parallel scan.",
    "reference": "The plain code against which the others are held.",
}


def meaning(word: str) -> str:
    """Of a term, a kind of finding or a cause. Empty for any other word."""
    word = word.lower()
    return TERMS.get(word) or KINDS.get(word) or CAUSES.get(word, "")


def name_meaning(column: str, name: str, shapes: Mapping[str, Shape]) -> str:
    """Of a value in a column of the table."""
    if column == "workload":
        return f"A workload: {shape_words(shapes[name])}." if shapes.get(name) else ""
    known = {"cell": CELLS, "variant": VARIANTS, "verdict": TERMS, "cause": CAUSES}
    return known.get(column, {}).get(name, "")


def series_meanings(label: str, shapes: Mapping[str, Shape]) -> dict[str, str]:
    """Of the names in a series' label. Empty for another project's benchmark."""
    names = label.partition(" ")[0].split("/")
    parts = zip(Series._fields, names) if len(names) == len(Series._fields) else ()
    return {name: said for part, name in parts if (said := name_meaning(part, name, shapes))}
