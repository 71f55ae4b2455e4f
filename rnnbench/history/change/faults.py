"""Whether code whose verdict stayed the same is faulty in a new or a larger way."""

from dataclasses import dataclass, replace

from rnnbench.history.change.answers import were_given_alike
from rnnbench.history.change.kinds import Extent, OfResults, Way
from rnnbench.history.change.values import ERROR_GROWTH
from rnnbench.history.change.verdicts import way_of_verdicts
from rnnbench.history.table.lines import State
from rnnbench.store.entries import Entry, Fault, StoredReport
from rnnbench.verdicts import OF_PRECISION

_AT = " at length "
_GROWTH = 1.2  # on the same numbers, a fault's error has no noise but rounding


@dataclass(frozen=True)
class Worsening:
    kind: OfResults
    way: Way
    before: State
    after: State
    words: str


def worsening(old: Entry, new: Entry) -> Worsening | None:
    before, after = (State.of(entry["verdict"], entry.get("cause")) for entry in (old, new))
    if "other_sizes" in old and "other_sizes" in new:
        before, after = State(old["other_sizes"]["verdict"]), State(new["other_sizes"]["verdict"])
        if (way := way_of_verdicts(before, after)) in ("worse", "unclear"):
            said = f"In the default check: {new['other_sizes']['reason']}"
            return Worsening("fails at other sizes", way, before, after, said)
    if after.verdict != "wrong" or not before.is_like(after):
        return None
    than = extent_of(old)
    than = than if old.get("shape") == new.get("shape") else replace(than, length=0)
    said = further(extent_of(new), than, after.cause, were_given_alike(old, new))
    return Worsening("more wrong", "worse", before, after, said) if said else None


def extent_of(entry: Entry) -> Extent:
    """A tensor of a trial other than the timed one is named with its length."""
    timed, fault = entry.get("report", {}), entry.get("fault")
    length = (fault and fault["seq_len"]) or 0
    trials: dict[str, StoredReport | Fault] = {"": timed}
    if fault and fault["tensors"] != timed.get("tensors"):
        trials[f"{_AT}{length}"] = fault
    errors, right, rounding = {}, {}, {}
    for ending, trial in trials.items():
        for name, (error, floor, relative) in trial.get("tensors", {}).items():
            if error > trial["limit"] * floor:
                errors[name + ending] = relative
                rounding[name + ending] = 2 * trial["limit"] * floor / error * relative
            else:
                right[name + ending] = relative
    named = fault["trial"] if fault else ""
    return Extent(
        tuple(errors.items()), length, named, tuple(right.items()), tuple(rounding.items())
    )


def further(extent: Extent, than: Extent, cause: str, were_alike: bool = True) -> str:
    """How it reaches further, or "". Tensors are held one to one where they had the same numbers.

    Other numbers or names go by the worst tensor. So does one that an acceptance doesn't list,
    under a loss of precision: which tensors that puts past their limit is partly luck.
    """
    known, rounding = dict(than.errors + than.right), dict(extent.rounding)
    if not known or cause == "nondeterministic":
        return ""
    if 0 < extent.length < than.length:
        return f"It is wrong from length {extent.length} on, and was from {than.length}."
    is_same_trial = extent.length == than.length and than.trial in ("", extent.trial)
    is_of_precision, worst = cause in OF_PRECISION, max(known.values())
    is_acceptance = not (than.rounding or than.right)
    if is_acceptance and not is_of_precision:  # what it doesn't list was right
        known = dict.fromkeys(rounding, 0.0) | known
    for name, error in sorted(extent.errors, key=lambda pair: -pair[1]):
        if _AT in name and not is_same_trial:
            continue
        if not (were_alike and name in known):
            if error > ERROR_GROWTH * worst:
                return f"Its largest relative error grew from {worst:.2g} to {error:.2g}."
        elif error > (ERROR_GROWTH if is_of_precision else _GROWTH) * known[name] + rounding[name]:
            return f"The relative error of {name} grew from {known[name]:.2g} to {error:.2g}."
    return ""
