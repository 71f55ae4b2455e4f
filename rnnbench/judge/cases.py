"""Checks of one of torch's cells: on one `Case`, on many like it, or from a saved answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from rnnbench import checks
from rnnbench.cases.arrays import Arrays, padded_steps, require_room
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format, format_of
from rnnbench.cases.variant_names import COMPILING
from rnnbench.checks import Scope
from rnnbench.judge.answers import oracle
from rnnbench.judge.answers.cells import Oracle
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import NotTried, UnclearError
from rnnbench.judge.laws.parts import Parts
from rnnbench.judge.pairs import NO_ONNX_GRADIENTS
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.caller import Caller, Run, Wide
from rnnbench.judge.subjects.cases import case_draws, case_inputs, oracle_arrays, resized, size_of
from rnnbench.judge.subjects.draws import Draws
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Seen
from rnnbench.judge.subjects.saved import ONE_CALL, Saved
from rnnbench.judge.subjects.torch.binding import Impl, Load, PerCase, takes_case
from rnnbench.judge.subjects.torch.cell import CellCode, case_how
from rnnbench.judge.subjects.torch.devices import describe_environment
from rnnbench.judge.subjects.torch.nests import name_of
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.judge.sweep.judging import Judgement, judged
from rnnbench.judge.sweep.reporting import About, report_of
from rnnbench.judge.sweep.sweep import OwnMode, Record, Sweep, Trial
from rnnbench.variants.registry import VARIANTS

_COMPILED = "a variant that compiles would build its graph anew for each"


def judge_case(
    impl: Impl,
    case: Case,
    device: torch.device,
    dtype: Format,
    load: Load | None,
    scope: Scope,
    benchmark: bool = False,
) -> tuple[Judgement, About]:
    require_room(case)
    code = CellCode(impl, load)

    def build() -> Sweep:
        return replace(_sweep(code, case, device, dtype, scope), benchmark=benchmark)

    return judged(name_of(impl), [device], build), _about(impl, case, device, dtype)


def check_like(
    impl: Impl,
    case: Case,
    device: torch.device,
    dtype: Format,
    scope: Scope,
    any_width: bool,
    announce: Callable[[Case], None],
) -> list[Report]:
    """Sweeps the cases like this one, and reports on each. The last report is that of them all."""
    judgement = judged(
        name_of(impl),
        [device],
        lambda: _sweep(CellCode(impl), case, device, dtype, scope, any_width),
        lambda trial: announce(_case_of(case, trial)),
    )
    about = _about(impl, case, device, dtype)
    by_case: dict[Case, list[Record]] = {}
    for record in judgement.records:
        by_case.setdefault(_case_of(case, record.trial), []).append(record)
    each = [report_of(judgement, replace(about, case=c), of_case) for c, of_case in by_case.items()]
    whole = report_of(judgement, about)
    worst = next((r.case for r in each[::-1] if r.verdict == whole.verdict and not whole), case)
    return [*(r for r in each if r and r.tensors and r.case != worst), replace(whole, case=worst)]


def _case_of(case: Case, trial: Trial | None) -> Case:
    with suppress(NotImplementedError):
        return resized(case, trial.size) if trial else case
    return case


def _about(impl: Impl, case: Case, device: torch.device, dtype: Format) -> About:
    """With the environment as it is inside a variant's switches."""
    environment = None
    if isinstance(impl, str):
        with suppress(Exception), VARIANTS[impl].switches(device):  # the verdict says what is amiss
            environment = describe_environment(device)
    return About(
        name_of(impl), dtype, str(device), environment or describe_environment(device), case
    )


def _sweep(
    code: CellCode,
    case: Case,
    device: torch.device,
    dtype: Format,
    scope: Scope,
    any_width: bool | None = None,
) -> Sweep:
    """With `any_width` true or false, it picks the other sizes too."""
    impl, picks_sizes = code.impl, any_width is not None
    subject = TorchSubject(code, device, getattr(torch, dtype.name), hasty=picks_sizes)
    plain = replace(case, dropout=0.0) if case.has_random_dropout else case
    draws = case_draws(plain, dtype, str(device), bool(any_width))
    inputs = draws.draw(usual := size_of(case))
    how = as_given = without_gradients(case_how(subject, inputs, plain), scope)
    if not code.has_gradients:
        how = as_given = replace(how, backward=False, inference=True)
    spared = _COMPILED if impl in COMPILING else ""
    caller = Caller(subject, inputs, how, Wide(None, spared) if spared else None)
    answer = Oracle(_declared(code, caller, device, dtype))
    if case.has_random_dropout:
        how = _without_dropout(code, caller, inputs, how)
        caller = Caller(subject, inputs, how, Wide(None, spared) if spared else None)

    def with_dropout(given: Inputs) -> Inputs:
        return replace(given, case=replace(given.case or case, dropout=case.dropout))

    return Sweep(
        Judged.of(caller, None if checks.VALUES in scope.skip else answer),
        how,
        scope,
        usual,
        "any" if picks_sizes else "given",
        _parts(draws),
        differences=checks.VALUES in scope.skip,
        own_mode=OwnMode(as_given, with_dropout) if case.has_random_dropout else None,
        gaps=[] if code.has_gradients else [NO_ONNX_GRADIENTS],
        spared=spared,
        thorough=picks_sizes,
        torchs_own=code.is_torchs_own,
        ragged=usual.ragged,
    )


def without_gradients(how: How, scope: Scope) -> How:
    return replace(how, backward=False, inference=True) if checks.GRADIENTS in scope.skip else how


def _declared(code: CellCode, caller: Caller, device: torch.device, dtype: Format) -> Format:
    """The format in which a variant computes by design."""
    if not isinstance(code.impl, str) or not (narrowing := VARIANTS[code.impl].precision):
        return dtype
    declared = format_of(narrowing(device, getattr(torch, dtype.name)))
    if caller.watched.narrowest.digits > declared.digits:
        raise NotImplementedError(f"nothing was computed in {declared.name}")
    return declared


def _without_dropout(code: CellCode, caller: Caller, inputs: Inputs, how: How) -> How:
    """Code that reads the rate from its case needs nothing more. Other code is made quiet."""
    impl = code.impl
    if isinstance(impl, (str, PerCase)) or (not isinstance(impl, nn.Module) and takes_case(impl)):
        return how
    for quiet in (replace(how, quiet=True), replace(how, evaluating=True)):
        if not caller.run(inputs, replace(quiet, backward=False)).seen.drawn:
            return quiet
    raise UnclearError(
        "Its dropout can't be switched off. Give it a `case` parameter and read the rate there."
    )


def _parts(draws: Draws) -> Parts:
    def sample(inputs: Inputs) -> Run:
        case = inputs.case
        assert case
        outputs = oracle.forward(case, oracle_arrays(inputs, case, {})).outputs
        return Run(outputs, seen=Seen(state_names=case.output_names[1:]))

    return Parts(draws, sample)


def check_answer(
    name: str, case: Case, answer: Arrays, dtype: Format, precision: Format, scope: Scope
) -> Report:
    """Judge what another program computed, in `precision`, from a case exported in `dtype`."""
    results = {n: answer[n].astype(np.float64) for n in case.result_shapes() if n in answer}
    results["output"] = np.where(padded_steps(case), 0.0, results["output"])
    has_gradients = len(results) > len(case.output_names)

    def build() -> Sweep:
        if case.has_random_dropout:
            raise UnclearError(
                "Another program's dropout masks can't be replayed. Use a dropout of 0 or 1."
            )
        inputs, how = (
            case_inputs(case, dtype, "cpu"),
            without_gradients(How(backward=has_gradients), scope),
        )
        caller = Caller(Saved(inputs, results), inputs, how, Wide(None, ONE_CALL))
        return Sweep(
            Judged.of(caller, Oracle(precision)),
            how,
            scope,
            size_of(case),
            "given",
            given=inputs,
            gaps=[] if has_gradients else [NotTried(checks.GRADIENTS, "the answer has none")],
            spared=ONE_CALL,
        )

    return report_of(judged(name, [], build), About(name, precision, "", {}, case))
