"""What a series does, in plain words: in the present tense, and in the past."""

from collections.abc import Mapping

from rnnbench.cases.series import MODEL_CELL, OWN_INPUTS
from rnnbench.history.findings.events import Event, Group
from rnnbench.history.table.lines import State
from rnnbench.history.table.workloads import workload_words
from rnnbench.store.entries import Shape
from rnnbench.units import counted

# A verb's two tenses have a | between them.
_CAUSES = {
    "skipped-dropout": "skips|skipped dropout between layers",
    "detached-state": "passes|passed no gradient through its state",
    "truncated-bptt": "cuts|cut its gradient off after some steps",
    "scaled-gradient": "scales|scaled a gradient wrongly",
    "missing-gradient": "leaves|left a gradient out",
    "ignored-state": "ignores|ignored its initial state",
    "ignored-cotangent": "ignores|ignored the gradient that reaches one of its outputs",
    "clipped": "clips|clipped its values or gradients",
    "gate-order": "has|had its gates in another order",
    "gru-reset-before": "applies|applied the reset gate before the matrix",
    "forward-mismatch": "gives|gave wrong outputs",
    "backward-mismatch": "gives|gave wrong gradients",
    "future-leak": "lets|let later steps reach earlier outputs",
    "row-leak": "mixes|mixed the rows of a batch",
    "padding-leak": "lets|let padding reach its results",
    "state-handoff": "gives|gave other results when it is run in pieces",
    "mode-mismatch": "gives|gave other values in training than in inference",
    "nondeterministic": "gives|gave other results on equal calls",
    "mutated-input": "changes|changed its inputs",
    "non-finite": "gives|gave NaN or infinity",
    "reduced-precision": "loses|lost more precision than its dtype or its budget allows",
    "narrow-accumulation": "sums|summed its gradients with too little precision",
    "missing-bias": "leaves|left a bias out",
    "reversed-output": "returns|returned a backward direction in reverse order",
    "step-mismatch": "gives|gave other results step by step",
    "within-budget": "differs|differed within its budget",
    "lossy-form": "loses|lost precision in rounding",
}
_VERDICTS = {
    "error": "fails|failed",
    "unsupported": "is|was skipped as unsupported",
    "inconclusive": "gets|got no clear verdict",
    "ok": "is|was right",
    "convention": "is|was right by another convention",
    "wrong": "is|was wrong",
}
_MOVES = {
    "slower": "is|was {} slower",
    "faster": "is|was {} faster",
    "more memory": "takes|took {} more memory",
    "less memory": "takes|took {} less memory",
    "larger error": "has|had a {} larger rounding error",
    "smaller error": "has|had a {} smaller rounding error",
}
_OF_RESULTS = {
    "answer changed": "gives|gave another answer, off by {:.2g} of its size",
    "more wrong": "is|was more wrong than before",
    "fails at other sizes": "fails|failed the default check at sizes that are not timed",
}
_LONGEST_NAME = 50  # of another project's benchmark, with its modules
_CELLS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "tanh RNN", "rnn_relu": "ReLU RNN"}
_ACTIVITIES = {
    "train_time": "training",
    "inference_time": "inference with",
    "compile_time": "compiling",
    "first_call_time": "a first call of",
}


def _in_tense(phrase: str, past: bool) -> str:
    verb, space, rest = phrase.partition(" ")
    return verb.split("|")[past] + space + rest


def state_words(state: State, past: bool) -> str:
    if state.verdict == "wrong" and state.cause in _CAUSES:
        return _in_tense(_CAUSES[state.cause], past)
    usual = _VERDICTS.get(state.verdict, "has|had no verdict")
    return _in_tense(usual, past) + (f" ({state.cause})" if state.cause else "")


def size_words(ratio: float, faster: bool = False) -> str:
    factor = max(ratio, 1 / ratio)
    if factor >= 1.995:
        return f"{factor:,.{int(factor < 100)}f}×"
    return f"{factor - 1 if faster else abs(ratio - 1):.0%}"


def change_words(event: Event, unit: str, past: bool) -> str:
    if event.kind in _OF_RESULTS:
        return _in_tense(_OF_RESULTS[event.kind], past).format(event.distance)
    if not event.size:
        return _in_tense("is|was no longer measured", past)
    size, up = size_words(event.ratio, event.kind == "faster"), event.ratio > 1
    if event.kind == "creeping":
        way = ("faster", "slower") if unit == "seconds" else ("lower", "higher")
        return f"{'crept' if past else 'has crept'} to {size} {way[up]}, with no single step"
    other = f"is|was {{}} {'higher' if up else 'lower'}"
    return _in_tense(_MOVES.get(event.kind, other), past).format(size)


def subject_words(group: Group, shapes: Mapping[str, Shape]) -> str:
    """What the series have in common, such as "training a fused LSTM (tiny)"."""

    def shared(name: str, most: int = 1) -> list[str]:
        values = sorted({getattr(one, name) for one in group})
        return values if len(values) <= most else []

    if not group[0].metric:
        several = f"each of {counted(len(shared('benchmark', len(group))), 'benchmark')}"
        name, bracket, rest = next(iter(shared("label") or shared("benchmark")), several).partition(
            "("
        )
        return (
            (name if len(name) <= _LONGEST_NAME else ".".join(name.split(".")[-2:]))
            + bracket
            + rest
        )
    variants, cells = " or ".join(shared("variant", 3)), shared("cell", 2)
    if not variants:
        words = f"each of {counted(len(shared('variant', len(group))), 'variant')}"
    elif cells == [MODEL_CELL] and shared("workload") != [OWN_INPUTS]:
        words = (
            f"the {variants} variant of {' or '.join(shared('workload', 2)) or 'several models'}"
        )
    elif any(one.is_own for one in group):  # a user's own name needs no noun
        words = f"the model {variants}" if cells == [MODEL_CELL] else variants
    elif cells and set(cells) <= _CELLS.keys():
        article = "an" if variants[0] in "aeiou" else "a"
        words = f"{article} {variants} {' or '.join(_CELLS[cell] for cell in cells)}"
    elif cells:
        noun = "" if variants == "reference" else " form"
        words = f"the {variants}{noun} of {' or '.join(cells)}"
    else:
        words = f"the {variants} variant"
    details = [workload_words(name, shapes) for name in shared("workload")]
    details = [] if group[0].state.cause == "skipped-dropout" or cells == [MODEL_CELL] else details
    details += [
        name for name in shared("dtype") + shared("device") if name not in ("float32", "cpu")
    ]
    activity = [
        _ACTIVITIES[m] for m in shared("metric") if m in _ACTIVITIES and group[0].event.size
    ]
    return " ".join([*activity, words]) + (f" ({', '.join(details)})" if details else "")
