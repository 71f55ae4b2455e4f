"""Makes a fault as small and as plain as it gets, and finds its cause."""

from collections.abc import Iterator
from dataclasses import replace

from rnnbench import checks
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.causes.failure import Failure
from rnnbench.judge.causes.table import explained
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import Broken, Outcome, Unclear
from rnnbench.judge.laws.calls import equal_calls
from rnnbench.judge.laws.differences import SURROGATE, by_differences
from rnnbench.judge.laws.sequences import HANDOFF, LAWS, try_law
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Path
from rnnbench.judge.sweep import tests
from rnnbench.judge.sweep.running import fault_in, inputs_for, tried
from rnnbench.judge.sweep.sweep import Record, Sweep, Trial
from rnnbench.judge.sweep.trials import COSTLY, LENGTHS
from rnnbench.judge.verdict import is_wrong, passes

_SHRINKING, _EXPLAINING = 20.0, 60.0  # seconds after which each stops where it is


def understood(sweep: Sweep, fault: Record) -> Record:
    fault = _shrunk(sweep, _plainest(sweep, fault))
    trial, broken = fault.trial, fault.outcome
    if not trial or not isinstance(broken, Broken):
        return fault
    if doubt := _doubt_of_reference(sweep, trial, broken):
        return Record(
            trial, replace(fault.evidence, outcome=doubt, demand="required", long_in_16_bits=False)
        )

    def passes_with(inputs: Inputs, how: How) -> bool:
        return all(passes(r.outcome) for r in tried(sweep, replace(trial, how=how), inputs))

    laws = [law for law in (checks.CALLS, *LAWS) if law not in sweep.scope.skip]
    if sweep.sizes == "given":  # which has one length, and so no pieces
        laws = [law for law in laws if law != HANDOFF]
    costly = sweep.spared or (sweep.benchmark and trial.size.seq_len > COSTLY)
    failure = Failure(
        broken,
        sweep.judged_in(trial.size.regime),
        inputs_for(sweep, trial),
        trial.how,
        replace(trial.how, path=sweep.how.path) if trial.test is tests.in_own_mode else sweep.how,
        passes_with,
        trial.size,
        None if costly or trial.test is tests.in_own_mode else sweep.parts,
        laws,
    )
    deadline = sweep.clock.spent + _EXPLAINING
    found = explained(failure, lambda: sweep.clock.spent > deadline)
    return Record(trial, replace(fault.evidence, outcome=found))


def _failing_alike(sweep: Sweep, trial: Trial, fault: Record) -> Record | None:
    found = fault_in(tried(sweep, trial))
    return found if found and type(found.outcome) is type(fault.outcome) else None


def _plainest(sweep: Sweep, fault: Record) -> Record:
    """Without each odd feature that the fault doesn't need."""
    trial = fault.trial
    assert trial
    for single in trial.singly:
        if found := _failing_alike(sweep, single, fault):
            fault, trial = found, single
            break
    if trial.test is not tests.exactly:
        return fault
    usual = sweep.how.path
    for feature in ("layouts", "poisoned", "zeros_left_out", "width"):
        plainer = replace(trial, size=trial.size._replace(width=None))
        if feature != "width":
            path = replace(trial.how.path, **{feature: getattr(usual, feature)})
            plainer = replace(trial, how=replace(trial.how, path=path))
        if plainer != trial and (found := _failing_alike(sweep, plainer, fault)):
            fault, trial = found, plainer
    return fault


def _shrunk(sweep: Sweep, fault: Record) -> Record:
    """Closes in on the last length that passed. Chunks end at powers of two, so those go first."""
    trial = fault.trial
    assert trial
    if sweep.sizes != "any" or not sweep.parts or sweep.parts.draws.seq_lens:
        return fault
    plain = trial.test is tests.exactly and trial.demand == "usual" and trial.size.batch in (2, 3)
    known = sweep.clock.by_length.keys() & set(LENGTHS) if plain and not trial.kind else ()
    good = max((n for n in known if n < trial.size.seq_len), default=0)
    deadline = sweep.clock.spent + _SHRINKING
    while (bad := trial.size.seq_len) - good > 1 and sweep.clock.spent < deadline:
        power = 1 << ((bad - 1).bit_length() - 1)
        length = power if power > good else (good + bad) // 2
        shorter = replace(trial, size=trial.size._replace(seq_len=length))
        if found := _failing_alike(sweep, shorter, fault):
            fault, trial = found, shorter
        else:
            good = length
    return fault


def _doubt_of_reference(sweep: Sweep, trial: Trial, broken: Broken) -> Unclear | None:
    """A broken reference never makes the implementation wrong."""
    answer = sweep.judged.reference
    if not (answer and sweep.parts):
        return None
    if broken.basis != "answer" or broken.cause == "non-finite":  # it doesn't rest on the reference
        return None
    gradients = bool(broken.fit and broken.fit.only_gradients_off)
    for outcome in _of_reference(sweep, answer, trial, gradients):
        if isinstance(outcome, Broken) and is_wrong(outcome):
            fix = "Mend the reference first."
            if outcome.cause == "future-leak":
                fix = "Mend it, or if that is meant, give causal=False."
            elif outcome.basis == "differences":
                fix = f"{fix} {SURROGATE}"
            return Unclear(
                f"The reference itself is wrong ({outcome.cause}): {outcome.reason} {fix}"
            )
    return None


def _of_reference(
    sweep: Sweep, reference: Reference, trial: Trial, gradients: bool
) -> Iterator[Outcome]:
    parts = sweep.parts
    assert parts
    caller, skip = reference.caller, sweep.scope.skip
    how = replace(sweep.how, backward=gradients, path=Path())
    size = trial.size._replace(
        ragged=False, stateless=False, batch=max(3, min(trial.size.batch, 11))
    )
    if not parts.draws.seq_lens:
        size = size._replace(seq_len=min(max(size.seq_len, 5), COSTLY))
    inputs = inputs_for(sweep, trial)
    try:
        if gradients and checks.DIFFERENCES not in skip and not trial.how.derived:
            yield from by_differences(caller, inputs, how)
        for law in (law for law in LAWS if law not in skip):
            yield from try_law(law, Judged.of(caller), parts, size, how)
        if checks.CALLS not in skip:
            yield from equal_calls(caller, inputs, caller.widened(how), thorough=False)
    except Exception:  # what the reference refuses says nothing against it
        return
