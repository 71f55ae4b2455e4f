"""How far two runs' outputs and gradients are apart, and whether rounding explains that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rnnbench.history.table.lines import State
from rnnbench.store import sketches
from rnnbench.store.entries import Answer, Entry, Sketch

_Part = Literal["outputs", "gradients", "evaluated"]
_EVALUATED = "outputs in evaluation mode"
_PARTS: dict[_Part, str] = {"outputs": "outputs", "gradients": "gradients", "evaluated": _EVALUATED}
_BLURRED = 0.5  # where rounding may move a result by this share, nothing can be told
_OF_GRADIENTS_ALONE = (
    *("detached-state", "truncated-bptt", "scaled-gradient", "missing-gradient"),
    *("ignored-cotangent", "backward-mismatch", "narrow-accumulation"),
)


@dataclass(frozen=True)
class Apart:
    """Of the outputs or of the gradients: those that moved, or else those that are farther."""

    what: str = ""
    distance: float = math.nan  # relative to their size, as is `rounding`
    rounding: float = math.nan
    is_worse: bool = False  # it moved, and neither a reference nor a verdict accounts for that
    why_not: str = ""  # they can't be compared
    left_out: str = ""  # why only some of it could be

    @property
    def has_moved(self) -> bool:
        return self.distance > self.rounding

    @property
    def words(self) -> str:
        apart = f"the {self.what} are {self.distance:.2g} apart"
        if self.has_moved:
            return f"{apart}, and rounding explains at most {self.rounding:.2g}"
        return f"{apart}, which rounding explains"


def answer_in(entry: Entry) -> Answer:
    return entry.get("metrics", {}).get("drift", {}).get("answer", {})


def answers_apart(old: Entry, new: Entry) -> Apart:
    before, after = answer_in(old), answer_in(new)
    if why := _why_not(before, after):
        return Apart(why_not=why)
    has_reference, told = before["has_reference"] and after["has_reference"], _told(old, new)
    found, reasons = [], []
    for part, what in _PARTS.items():
        if part not in before and part not in after:
            continue
        if why := _why_left_out(part, before, after):
            reasons.append(why)
            continue
        distance, rounding = _apart(before[part], after[part])
        counts = not has_reference and what not in told
        found.append(Apart(what, distance, rounding, counts and distance > rounding))
    if not found:
        return Apart(why_not=reasons[0])
    if not any(part.has_moved for part in found) and found[0].rounding > _BLURRED:
        return Apart(why_not="rounding alone moves its outputs too far")
    # The sketch of evaluation mode is a short one, so it speaks only where the others are silent.
    told_of = max(found, key=lambda a: (a.is_worse, a.has_moved, a.what != _EVALUATED, a.distance))
    compared = " and the ".join(part.what for part in found)
    return replace(
        told_of, left_out=f"only the {compared} can, since {reasons[0]}" if reasons else ""
    )


def results_in(entry: Entry) -> tuple[Sketch, ...]:
    answer = answer_in(entry)
    parts = answer.get("outputs"), answer.get("gradients"), answer.get("evaluated")
    return tuple(filter(None, parts))


def in_brief(results: Sequence[Sketch]) -> str:
    """Enough of an answer to know it again."""
    return " ".join(sketches.shortened(result["numbers"]) for result in results)


def is_answer(results: Sequence[Sketch], brief: str) -> bool:
    return len(results) == len(brief.split()) and all(
        sketches.distance(result["numbers"], theirs) <= result["rounding"]
        for result, theirs in zip(results, brief.split())
    )


def were_given_alike(old: Entry, new: Entry) -> bool:
    """A result without a sketch is taken to have had the numbers that its shape stands for."""
    before, after = answer_in(old), answer_in(new)
    is_known = "inputs" in before and "inputs" in after
    return not (is_known and _other_givens(before, after)) and old.get("shape") == new.get("shape")


def _why_not(before: Answer, after: Answer) -> str:
    if not (before and after):
        return f"{'one side has no' if before or after else 'neither side has a'} sketch of it"
    if lacking := before.get("lacking") or after.get("lacking"):
        return lacking
    if others := _other_givens(before, after):
        return f"the {' and the '.join(others)} differ"
    if before["outputs"]["layout"] != after["outputs"]["layout"]:
        return "the outputs have other shapes or names"
    return ""


def _why_left_out(part: _Part, before: Answer, after: Answer) -> str:
    """Noise on one side alone is no reason: that side does compute something else."""
    if part not in before or part not in after:
        raised = after.get("not_evaluated") or before.get("not_evaluated")
        return f"evaluation mode raises: {raised}" if raised else "one side has no evaluation mode"
    if part != "evaluated" and before["evaluating"] != after["evaluating"]:
        return "one side is free of noise only in evaluation mode"
    if before[part].get("noisy") and after[part].get("noisy"):
        return "both sides draw random numbers even in evaluation mode"
    if before[part]["layout"] == after[part]["layout"]:
        return ""
    is_gradients = part == "gradients"
    return "other tensors get a gradient" if is_gradients else f"the {_EVALUATED} have other shapes"


def _other_givens(before: Answer, after: Answer) -> list[str]:
    """Buffers come and go with caches and counters, so only like ones count."""
    both = {
        "weights": (before["weights"], after["weights"]),
        "inputs": (before["inputs"], after["inputs"]),
        "buffers": (before["buffers"], after["buffers"]),
    }
    (order, names), (other_order, other_names) = before["names"], after["names"]
    if names == other_names and order != other_order:  # each name now has another's numbers
        return ["weights"]
    others = []
    for what, (ours, theirs) in both.items():
        distance, rounding = _apart(ours, theirs)
        if distance > rounding if ours["layout"] == theirs["layout"] else what != "buffers":
            others.append(what)
    return others


def _apart(ours: Sketch, theirs: Sketch) -> tuple[float, float]:
    """Their distance and what rounding explains, both relative to the first one's size."""
    size = ours["size"] or theirs["size"] or 1.0
    rounding = max(ours["rounding"], theirs["rounding"])
    return sketches.distance(ours["numbers"], theirs["numbers"]) / size, rounding / size


def _told(old: Entry, new: Entry) -> set[str]:
    """What a fault that comes or goes would move. Its verdict tells of that."""
    states = [State.of(entry["verdict"], entry.get("cause")) for entry in (old, new)]
    causes = [state.cause for state in states if state.verdict == "wrong"]
    if not causes or (states[0].is_like(states[1]) and "nondeterministic" not in causes):
        return set()
    return (
        {"gradients"}
        if set(causes) <= set(_OF_GRADIENTS_ALONE)
        else {"outputs", "gradients", _EVALUATED}
    )
