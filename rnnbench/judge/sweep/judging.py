"""Runs a sweep from its first trial to the last, or to the first fault."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from rnnbench import checks
from rnnbench.checks import BadArgumentError
from rnnbench.judge.evidence import Evidence, NotTried, Raised
from rnnbench.judge.laws.sequences import HANDOFF
from rnnbench.judge.subjects.protocol import COMPILER
from rnnbench.judge.subjects.torch.devices import absence
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.judge.sweep import tests
from rnnbench.judge.sweep.explaining import understood
from rnnbench.judge.sweep.progress import progress
from rnnbench.judge.sweep.running import Announce, fault_in, gap, with_parts
from rnnbench.judge.sweep.sweep import Record, Sweep, Trial
from rnnbench.judge.sweep.trials import TOO_SLOW, trials
from rnnbench.judge.verdict import checked_by, verdict_of
from rnnbench.verdicts import FAULTY

_NOTHING = "Nothing could be checked. Give a reference, or a state, or allow gradients."


@dataclass(frozen=True)
class Judgement:
    records: list[Record]
    sweep: Sweep | None = None  # None where the code did not get as far as that


def judged(
    name: str,
    devices: list[torch.device],
    build: Callable[[], Sweep],
    announce: Announce | None = None,
) -> Judgement:
    """Only a bad argument raises."""
    records: list[Record] = []
    sweep = None
    try:
        with ExitStack() as stack:
            for device in dict.fromkeys(devices):
                if reason := absence(device):
                    raise NotImplementedError(reason)
                stack.enter_context(isolated(device))
            show = stack.enter_context(progress(name))
            sweep = build()
            records += _swept(sweep, show, announce)
    except BadArgumentError:
        raise
    except (Exception, SystemExit) as error:
        records.append(Record(None, Evidence(outcome_of(error))))
    return Judgement(records + (list(_gaps(sweep, records)) if sweep else []), sweep)


def _swept(
    sweep: Sweep, show: Callable[[str], None], announce: Announce | None
) -> Iterator[Record]:
    failed: set[str] = set()  # the regimes. Each is tried, so that the report can say which pass.
    checked: set[str] = set()
    left_out: dict[str, list[str]] = {}
    for trial in trials(sweep):
        if isinstance(trial, NotTried):
            yield gap(trial)
        elif trial.kind in sweep.scope.skip or trial.kind in failed:
            continue
        elif trial.repeat and sweep.clock.spent > sweep.budget:
            if not trial.kind or trial.kind in checked:  # or it is listed as a whole
                left_out.setdefault(trial.kind, []).append(trial.label)
        else:
            show(_name(trial))
            if announce:
                announce(trial)
            records = _timed(sweep, trial)
            fault = fault_in(records)
            checked |= checked_by(record.outcome for record in records)
            yield from (record for record in records if not fault or not fault_in([record]))
            if fault:
                show("looking for the cause")
                yield fault if failed else understood(sweep, fault)
                if trial.demand != "regime":
                    return
                failed.add(trial.kind)
            elif trial.demand == "required" and isinstance(records[0].outcome, Raised):
                return  # it is unsupported here
    yield from (gap(NotTried(label, TOO_SLOW)) for label in left_out.pop("", ()))
    for kind, (first, *others) in left_out.items():
        more = f", and {len(others)} more" if others else ""
        yield gap(NotTried(f"{kind}: {first}{more}", TOO_SLOW))


def _timed(sweep: Sweep, trial: Trial) -> list[Record]:
    before = sweep.clock.spent
    records = list(with_parts(sweep, trial))
    plain = trial.test is tests.exactly and not trial.kind and trial.demand != "optional"
    if plain and not fault_in(records):
        sweep.clock.by_length.setdefault(trial.size.seq_len, sweep.clock.spent - before)
    return records


def _name(trial: Trial) -> str:
    return f"{trial.kind}: {trial.label}" if trial.kind else trial.label


def _gaps(sweep: Sweep, records: list[Record]) -> Iterator[Record]:
    """Each thing that can be checked ends as checked or as not checked."""
    checked = checked_by(record.outcome for record in records)
    reasons = {
        r.trial.kind: r.outcome.reason for r in records if r.trial and isinstance(r.outcome, Raised)
    } | {
        r.outcome.name.partition(": ")[0]: r.outcome.reason
        for r in records[::-1]
        if isinstance(r.outcome, NotTried)
    }
    regimes = sweep.parts.draws.regimes if sweep.parts and sweep.sizes == "any" else ()
    ended = any(verdict_of(record.evidence) in (*FAULTY, "unsupported") for record in records)
    promises = set() if ended else _promised(sweep, records)
    yield from map(gap, sweep.gaps)
    for name in (*checks.USUAL, *checks.ON_REQUEST, *regimes):
        if name in sweep.scope.skip:
            yield gap(NotTried(name, "skipped"))
        elif name not in checked and (why := reasons.get(name) or _why_not(sweep, name, ended)):
            promised = name in promises
            yield gap(
                NotTried(name, f"{name} could not be tried: {why}." if promised else why, promised)
            )
    caller = sweep.judged.caller
    if caller.known_hidden and not sweep.spared:
        yield gap(NotTried("float64", f"{caller.known_hidden}, so it is judged in its own dtype"))
    yield from (
        gap(NotTried(name, "it holds whole numbers"))
        for name in caller.unjudged
        if checks.VALUES in checked and not caller.values_alone
    )
    if (answer := sweep.judged.reference) and answer.alone and checks.VALUES in checked:
        why = f"the reference stays in {answer.casts.name}, so it is no exact answer"
        yield gap(NotTried("rounding", why))
    if caller.closes_over and sweep.how.backward:
        yield gap(
            NotTried(
                "tensors that it closes over",
                "pass them as inputs, or as from_jax's params, to have their gradients checked",
            )
        )
    if caller.untuned:
        yield gap(
            NotTried("autotuning", "the interpreter runs a kernel's first configuration alone")
        )
    if caller.library == COMPILER and not sweep.spared:
        yield gap(NotTried("compiled paths", "each would compile anew, so they ran uncompiled"))
    if not ended and not checked & {checks.VALUES, checks.GRADIENTS, *checks.SEQUENCE_LAWS}:
        refused = next((r.outcome for r in records if isinstance(r.outcome, Raised)), None)
        yield Record(None, Evidence(refused or NotTried("anything", _NOTHING, promised=True)))


def _promised(sweep: Sweep, records: list[Record]) -> set[str]:
    """What the caller declared, and no exact answer has tried in passing."""
    names = {*sweep.scope.also, *([checks.GRADIENTS] if sweep.how.backward else [])}
    if sweep.stepped and (sweep.sizes == "any" or sweep.usual.seq_len > 1):
        names.add(checks.STEP)
    if sweep.parts and not sweep.spared:
        draws, alone = sweep.parts.draws, sweep.judged.is_alone
        has_state = bool(sweep.inputs(sweep.usual).state_names) or bool(
            sweep.inputs(sweep.usual).case
        )
        if draws.state and draws.causal and (alone or not has_state) and sweep.sizes != "given":
            names.add(HANDOFF)
        refusals = (r.trial for r in records if isinstance(r.outcome, Raised))
        if any(trial and trial.kind == HANDOFF and trial.demand == "usual" for trial in refusals):
            names.add(HANDOFF)  # it doesn't take its own state
        if sweep.ragged and alone and sweep.sizes != "given":
            names.add("padding-leak")
    return names


def _why_not(sweep: Sweep, name: str, ended: bool) -> str:
    """Empty for what doesn't apply to this kind of code."""
    draws = sweep.parts and sweep.parts.draws
    of_gradients = (checks.GRADIENTS, checks.FROZEN, checks.LARGE_GRADIENTS, *checks.ON_REQUEST[:2])
    if name in checks.ON_REQUEST and name not in sweep.scope.also:
        return "only on request, with also="
    if name in of_gradients and not sweep.how.backward:
        return "it is run without gradients"
    if name == checks.VALUES:
        return "there is no reference" if sweep.judged.is_alone else ""
    if name == checks.STEP and not sweep.stepped:
        return ""
    if name in (checks.DIFFERENCES, checks.UNUSED_OUTPUTS, checks.NO_STATE, checks.DROPOUT):
        return ""
    if sweep.spared:
        return sweep.spared
    if name in (checks.WIDTHS, checks.LONG) and sweep.sizes != "any":
        return "the sizes are given"
    if name in checks.SEQUENCE_LAWS and sweep.sizes == "given":
        return "the sizes are given"
    if draws and name == checks.WIDTHS and not draws.width:
        return "its inputs have no keyword width"
    if draws and name == checks.LONG and draws.seq_lens:
        return "seq_lens is given"
    return "the check ended before it" if ended else "these inputs leave no room for it"
