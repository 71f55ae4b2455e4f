"""`check_model` and `compare_models`: any module or function, on the inputs that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from rnnbench import checks
from rnnbench.cases.formats import format_of, narrowest
from rnnbench.checks import Budget, Names, Scope
from rnnbench.errors import UsageError
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.answers.shared import Shared
from rnnbench.judge.cases import without_gradients
from rnnbench.judge.evidence import NotTried, UnclearError
from rnnbench.judge.pairs import Pair
from rnnbench.judge.report import Report
from rnnbench.judge.series import SeriesCheck, series_check
from rnnbench.judge.subjects.caller import FLOAT32
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.protocol import How, Layout, Path
from rnnbench.judge.subjects.torch.coarseness import quantised_format, rounded_format
from rnnbench.judge.subjects.torch.code import FunctionCode, Loss, holds_any
from rnnbench.judge.subjects.torch.devices import describe_environment
from rnnbench.judge.subjects.torch.nests import (
    Function,
    arguments_for,
    name_of,
    named_tensors,
    with_tensors_for_arrays,
)
from rnnbench.judge.subjects.torch.pairing import holds_same_weights, paired, unpaired
from rnnbench.judge.subjects.torch.placing import moved
from rnnbench.judge.subjects.torch.tensors import inputs_of
from rnnbench.judge.sweep.judging import Judgement, judged
from rnnbench.judge.sweep.reporting import About, report_of
from rnnbench.judge.sweep.sweep import GIVEN, OwnMode, Sweep

_VARIANT = "a variant is only held against its model"


def check_model(
    model: Function,
    *inputs: object,
    loss: Loss | None = None,
    kwargs: Mapping[str, object] | None = None,
    skip: Names = (),
    also: Names = (),
) -> Report:
    """Check the gradients of `loss(model(*inputs, **kwargs))`, for code with no exact answer.

    It covers each parameter and each input that requires a gradient. The default loss is a random
    projection of every floating-point output.
    """
    given = _arguments(model, inputs, kwargs, [model])
    if callable(model) and not FunctionCode(model).has_gradients:
        raise UsageError("an ONNX model has no gradients to check; hold it against a reference")
    return report_of(*judge_model(model, given, loss, Scope.of(skip, also)))


def judge_model(
    model: Function, given: Arguments, loss: Loss | None, scope: Scope
) -> tuple[Judgement, About]:
    code = code_of(model, given, loss)
    # Inputs are often targets or masks, so they count where asked for or where alone.
    only_asked = any(p.requires_grad for p in code.parameters.values())
    if code.has_gradients and not (
        only_asked or any(map(is_inexact, named_tensors(given.values).values()))
    ):
        raise UsageError("no parameter or input needs a gradient, so there is none to check")
    pair = Pair(code, None, _device(code, given), None)
    judgement = judged(
        name_of(model), [pair.device], lambda: _sweep(pair, given, scope, only_asked)
    )
    return judgement, _about(pair, given)


def compare_models(
    reference: Function,
    candidate: Function,
    *inputs: object,
    loss: Loss | None = None,
    kwargs: Mapping[str, object] | None = None,
    skip: Names = (),
    also: Names = (),
    budget: Budget | None = None,
) -> Report:
    """Compare `candidate`, in its own dtype and on its own device, with `reference` in float64.

    Parameters pair up by name, else by order, and must hold the same values. Without gradients,
    with a `budget`, or for a quantised candidate they need not, and then only values are compared.
    """
    scope = Scope.of(skip, also, (), budget)
    given = _arguments(candidate, inputs, kwargs, [reference, candidate])
    ours, theirs = code_of(reference, given, loss), _callable_code(candidate, given, loss)
    modules = all(isinstance(side, nn.Module) for side in (reference, candidate))
    modules &= not (ours.is_port or theirs.is_port)
    pair = _pair_of(ours, theirs, given, scope, modules)
    given = moved(theirs, given, pair.device, _cast_for(theirs, given))

    def build() -> Sweep:
        if not pair.apart:
            _require_two(ours, theirs, reference is candidate, modules)
        if modules and (theirs.module.training or not pair.apart):
            _require_one_mode(ours, theirs)
        return _sweep(pair, given, scope, only_asked=False)

    devices = [pair.device, pair.reference_device or pair.device]
    return report_of(judged(name_of(candidate), devices, build), _about(pair, given))


def _arguments(
    model: Function,
    inputs: Sequence[object],
    kwargs: Mapping[str, object] | None,
    sides: Sequence[Function],
) -> Arguments:
    """Where either side is in another framework, its arrays stand for tensors."""
    given = arguments_for(model, inputs, kwargs or {})
    if not any(FunctionCode(side).is_port for side in sides if callable(side)):
        return given
    return replace(given, values=with_tensors_for_arrays(given.values))


def _pair_of(
    ours: FunctionCode, theirs: FunctionCode, given: Arguments, scope: Scope, modules: bool
) -> Pair:
    home = _device(ours, given)
    device = _device(theirs, given)
    pair = Pair(theirs, None, device, None, home if ours.parameters and home != device else None)
    if checks.VALUES in scope.skip:
        return pair
    coarse = quantised_format(theirs.module, ours.module)
    if coarse or not holds_same_weights(ours, theirs, modules):
        coarse = coarse or rounded_format(theirs.module, ours.module)
        if coarse or checks.GRADIENTS in scope.skip or scope.budget is not None:
            return replace(pair, code=unpaired(theirs), reference=ours, apart=True, coarse=coarse)
    return replace(pair, reference=paired(ours, theirs, every=modules))


def judge_variant(
    ours: FunctionCode,
    theirs: FunctionCode,
    given: Arguments,
    scope: Scope,
    coarse: str,
    shared: Shared,
    earlier: SeriesCheck | None = None,
) -> SeriesCheck:
    """One comparison with the model that it was made from. Its weights go by their order.

    What an `earlier` one of the outputs has shown is not found out again.
    """
    aliases = dict(zip(theirs.parameters, ours.parameters))
    code = unpaired(theirs) if checks.GRADIENTS in scope.skip else replace(theirs, aliases=aliases)
    pair = Pair(code, ours, _device(ours, given), None, apart=True, coarse=coarse, spared=_VARIANT)
    if not callable(scope.budget):  # which needs the reference's outputs in their nest
        pair = replace(pair, shared=shared)
    if earlier and earlier.sweep and (reference := earlier.sweep.judged.reference):
        pair = replace(pair, reference_wide=reference.caller.wide)
    about = _about(replace(pair, code=ours), given)

    def build() -> Sweep:
        inputs = replace(inputs_of(given, pair.weights, None), precision=about.dtype)
        unasked = frozenset(name for name, slot in inputs.slots.items() if not slot.asked)
        how = without_gradients(How(frozen=unasked), scope)
        both = pair.judged(inputs, how)
        if earlier and earlier.report and earlier.report.cause == "reduced-precision":
            both.caller.coarse_error = earlier.report.relative_error
        return Sweep(both, how, scope, GIVEN, "given", given=inputs, spared=_VARIANT)

    return series_check(judged(about.subject, [pair.device], build), about)


def _sweep(pair: Pair, given: Arguments, scope: Scope, only_asked: bool) -> Sweep:
    inputs = inputs_of(given, pair.weights, None)
    inputs = replace(inputs, precision=_about(pair, given).dtype) if pair.reference else inputs
    unasked = frozenset(n for n in inputs.floats if n in inputs.slots and not inputs.slots[n].asked)
    layout: Layout = "given"
    layouts = tuple((name, layout) for name, slot in inputs.slots.items() if slot.strides)
    how = How(frozen=unasked if only_asked else frozenset(), path=Path(layouts))
    how, own_mode, gaps = pair.usual(without_gradients(how, scope)), None, []
    if pair.apart and pair.reference:
        # Quantising leaves a model in evaluation mode, whatever the original is in.
        evaluating = pair.reference.module.training and not pair.code.module.training
        how = replace(how, backward=False, inference=True, evaluating=evaluating or how.evaluating)
        gaps = [NotTried(checks.GRADIENTS, "the two models hold different weights")]
    both = pair.judged(inputs, how)

    def noise_differs() -> bool:
        if not (both.caller.random or pair.device.type != "cpu") or not pair.is_noisy(both):
            return False
        return bool(pair.reference_device) or not both.caller.has_same_noise_in_float64(inputs, how)

    if noise_differs():
        how, own_mode = replace(how, evaluating=True), OwnMode(how, None, not pair.reference_device)
        both = pair.judged(inputs, how)
    differs = bool(own_mode) and noise_differs()
    if differs and pair.reference_device:
        raise UnclearError(
            "It is random in evaluation mode too, and each device draws its own noise."
        )
    return Sweep(
        both,
        how,
        scope,
        GIVEN,
        "given",
        given=inputs,
        differences=pair.has_unpaired,
        own_mode=own_mode,
        noise_differs=differs,
        as_given=unasked if pair.reference and how.backward else frozenset(),
        gaps=[*pair.gaps(how), *gaps],
    )


def _callable_code(model: Function, given: Arguments, loss: Loss | None) -> FunctionCode:
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"the model must be an nn.Module or a function, got {model!r}")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function of the model's output, got {loss!r}")
    return FunctionCode(model, loss, given)


def code_of(model: Function, given: Arguments, loss: Loss | None) -> FunctionCode:
    if not (_leaves(code := _callable_code(model, given, loss), given) or code.foreign):
        raise UsageError("there is no floating-point parameter or input to check")
    return code


def _leaves(code: FunctionCode, given: Arguments) -> list[Tensor]:
    return [*code.parameters.values(), *filter(is_inexact, named_tensors(given.values).values())]


def _device(code: FunctionCode, given: Arguments) -> torch.device:
    return next((leaf.device for leaf in _leaves(code, given)), torch.device("cpu"))


def _about(pair: Pair, given: Arguments) -> About:
    leaves = _leaves(pair.code, given) or pair.weights.values()
    precision = narrowest(*[format_of(leaf.real.dtype) for leaf in leaves] or [FLOAT32])
    device = pair.device
    return About(name_of(pair.code.function), precision, str(device), describe_environment(device))


def _cast_for(code: FunctionCode, given: Arguments) -> torch.dtype | None:
    """Inputs of one dtype take the module's. Mixed ones are meant to be so."""
    dtypes = {p.dtype for p in code.parameters.values() if p.is_floating_point()}
    kinds = {t.dtype for t in named_tensors(given.values).values() if t.is_floating_point()}
    if not dtypes or len(kinds) > 1 or kinds <= dtypes:
        return None
    return max(dtypes, key=lambda kind: torch.finfo(kind).eps)


def _require_two(ours: FunctionCode, theirs: FunctionCode, identical: bool, modules: bool) -> None:
    places = {p.data_ptr() for p in ours.parameters.values() if p.numel()}
    shared = [name for name, p in theirs.parameters.items() if p.data_ptr() in places]
    if (shared and modules) or identical:
        reason = (
            f"Both are one model, so nothing is compared. They share {', '.join(shared) or 'all'}."
        )
        raise UnclearError(reason, "shared-parameters")


def _require_one_mode(ours: FunctionCode, theirs: FunctionCode) -> None:
    if holds_any(theirs.module) and ours.module.training != theirs.module.training:
        raise UnclearError(
            "One model is in training mode and the other is not. Put both in the same mode."
        )
