"""Tries one trial, and finds the fault among its records."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from rnnbench.checks import BadArgumentError
from rnnbench.judge.evidence import Broken, Evidence, Held, NotTried, Outcome, Raised, Unclear
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.judge.sweep.sweep import Record, Sweep, Trial
from rnnbench.judge.verdict import verdict_of
from rnnbench.verdicts import FAULTY

Announce = Callable[[Trial], None]


def inputs_for(sweep: Sweep, trial: Trial) -> Inputs:
    inputs = sweep.inputs(trial.size)
    return trial.numbers(inputs) if trial.numbers else inputs


def tried(sweep: Sweep, trial: Trial, inputs: Inputs | None = None) -> list[Record]:
    outcomes: list[Outcome]
    try:
        outcomes = trial.test(sweep, trial, inputs or inputs_for(sweep, trial))
    except (Exception, SystemExit) as error:
        if isinstance(error, BadArgumentError) and trial.demand != "optional":
            raise
        outcomes = [outcome_of(error)]
    ran = any(isinstance(outcome, (Held, Broken)) for outcome in outcomes)
    if trial.kind and ran and not any(isinstance(o, (Raised, Unclear)) for o in outcomes):
        outcomes.append(Held((trial.kind,)))
    long = sweep.sizes == "any" and trial.size.seq_len > 16
    long_in_16_bits = long and sweep.judged.precision(sweep.inputs(sweep.usual)).narrow
    return [Record(trial, Evidence(outcome, trial.demand, long_in_16_bits)) for outcome in outcomes]


def fault_in(records: list[Record]) -> Record | None:
    """A wrong result comes before an error."""
    faults = [record for record in records if verdict_of(record.evidence) in FAULTY]
    return min(faults, key=lambda record: isinstance(record.outcome, Raised), default=None)


def with_parts(sweep: Sweep, trial: Trial) -> Iterator[Record]:
    """Where the code refuses a trial with several features, each of them is tried alone."""
    records = tried(sweep, trial)
    if trial.singly and any(isinstance(record.outcome, Raised) for record in records):
        for single in trial.singly:
            yield from tried(sweep, replace(single, repeat=trial.repeat))
    else:
        yield from records


def gap(not_tried: NotTried) -> Record:
    return Record(None, Evidence(not_tried))
