"""Checks of a `Recurrence`: over many sizes, or at the one that a benchmark times."""

from dataclasses import replace
from functools import cache

import torch

from rnnbench import checks
from rnnbench.cases.formats import format_of
from rnnbench.checks import BadArgumentError, Scope
from rnnbench.errors import UsageError
from rnnbench.judge.laws.parts import Parts
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.pairs import Pair
from rnnbench.judge.report import Report, Where
from rnnbench.judge.subjects.caller import Caller, Run
from rnnbench.judge.subjects.draws import Size, probe_sizes
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.devices import describe_environment
from rnnbench.judge.subjects.torch.drawing import Drawing
from rnnbench.judge.subjects.torch.nests import Function, name_of
from rnnbench.judge.subjects.torch.pairing import paired
from rnnbench.judge.subjects.torch.stepping import Stepping
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.judge.sweep.judging import Judgement, judged
from rnnbench.judge.sweep.reporting import About, report_of
from rnnbench.judge.sweep.sweep import OwnMode, Sweep
from rnnbench.judge.sweep.trials import USUAL_LENGTH, nearest, size_at
from rnnbench.recurrences.built_in import built_in_name
from rnnbench.recurrences.recurrence import Recurrence


def check_recurrence(
    impl: Function,
    recurrence: Recurrence,
    device: torch.device,
    dtype: torch.dtype | None,
    scope: Scope,
) -> Report:
    judgement = judged(
        name_of(impl), [device], lambda: sweep_of(impl, recurrence, device, dtype, scope)
    )
    report = report_of(judgement, about(impl, judgement, device, dtype))
    if report.verdict == "error" and not judgement.sweep:
        hint = "" if recurrence.seq_lens else " If it takes only some lengths, give seq_lens."
        length = probe_sizes(recurrence.seq_lens, recurrence.padding)[0].seq_len
        return replace(report, reason=f"{report.reason}.{hint}", where=Where.of(length))
    if report.verdict not in ("wrong", "error") or not report.where:
        return report
    snippet = _snippet(report, recurrence, device, dtype, scope)
    return replace(report, details=report.details | {"reproduce": snippet})


def about(
    impl: Function, judgement: Judgement, device: torch.device, dtype: torch.dtype | None
) -> About:
    sweep = judgement.sweep
    precision = sweep.inputs(sweep.usual).precision if sweep else format_of(dtype or "float32")
    return About(name_of(impl), precision, str(device), describe_environment(device))


def sweep_of(
    impl: Function,
    recurrence: Recurrence,
    device: torch.device,
    dtype: torch.dtype | None,
    scope: Scope,
    timed: Size | None = None,
) -> Sweep:
    code, plain = FunctionCode(impl), recurrence.reference
    if plain is impl or checks.VALUES in scope.skip:
        plain = None
    reference = None
    if plain is not None:
        reference = FunctionCode(plain, may_omit_final_state=recurrence.may_omit_final_state)
        reference = paired(reference, code, every=False)
    coarse = next((part.coarse for part in code.foreign if part.coarse), "")
    pair = Pair(code, reference, device, dtype, hasty=not timed, coarse=coarse)
    draws = Drawing.of(recurrence, code, device, dtype).draws(pair.weights)
    try:
        _ = draws.axes  # its errors come before any of the code's own
    except UsageError as error:
        raise BadArgumentError(str(error)) from error.__cause__
    gradients = recurrence.gradients and checks.GRADIENTS not in scope.skip
    how = as_given = pair.usual(How(backward=gradients, inference=not gradients))
    probe = draws.draw(draws.probes[0])
    both, own_mode = pair.judged(probe, how), None
    if not how.evaluating and pair.is_noisy(both):
        how, own_mode = replace(how, evaluating=True), OwnMode(as_given)
        both = pair.judged(probe, how)
    shaping = (both.reference or both).caller

    def sample(inputs: Inputs) -> Run:
        return shaping.run(inputs, shaping.widened(replace(how, backward=False)))

    parts = Parts(draws, sample, takes_any_length=plain is not None)

    @cache
    def stepped() -> Caller:
        timed = {n: parts.axes(n).time[0] for n in parts.outputs if parts.has_time(n)}
        timed = {name: axis for name, axis in timed.items() if name not in parts.carried}
        rest = [name for name in parts.outputs if name not in timed]
        finals = rest if recurrence.may_omit_final_state else parts.carried
        looped = Stepping(recurrence, code, draws.axes, timed, finals).code()
        serving = replace(how, backward=False, inference=True)
        return Caller(TorchSubject(looped, device, dtype), probe, serving)

    ragged = bool(recurrence.padding)
    return Sweep(
        both,
        how,
        scope,
        timed or size_at(nearest(recurrence.seq_lens, USUAL_LENGTH), ragged),
        "timed" if timed else "any",
        parts,
        benchmark=bool(timed),
        differences=pair.has_unpaired,
        own_mode=own_mode,
        gaps=pair.gaps(how),
        ragged=ragged,
        stepped=stepped if recurrence.step else None,
    )


def _snippet(
    report: Report,
    recurrence: Recurrence,
    device: torch.device,
    dtype: torch.dtype | None,
    scope: Scope,
) -> str:
    assert report.where
    length, allowed = report.where.seq_len, recurrence.seq_lens
    lengths = [n for n in allowed if n <= length] if allowed else [length]
    if report.cause in LAWS and not allowed:  # a law about pieces needs lengths that add up
        lengths = sorted({1, 2, length - 1, length} - {0})
    name, regime = built_in_name(recurrence), report.details.get("regime")
    source = f"rnnbench.built_in({name!r})" if name else "recurrence"
    source += f".in_regime({regime!r})" if regime else ""
    skip = [name for name in scope.skip if not regime or name not in recurrence.regimes]
    options: dict[str, object] = {
        "dtype": dtype,
        "device": "" if device.type == "cpu" else str(device),
    }
    given = options | {"skip": skip, "also": list(scope.also)}
    given |= {} if callable(scope.budget) else {"budget": scope.budget}
    arguments = "".join(f", {key}={value!r}" for key, value in given.items() if value)
    return (
        f"import dataclasses, rnnbench{', torch' if dtype else ''}\n"
        f"smallest = dataclasses.replace({source}, seq_lens={lengths})\n"
        f"rnnbench.check(impl, smallest{arguments}).assert_ok()"
    )
