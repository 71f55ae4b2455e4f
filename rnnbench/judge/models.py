"""`check_model` and `compare_models`: any module or function, on the inputs that it is given."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from rnnbench.cases.gradient import is_gradient
from rnnbench.errors import UsageError
from rnnbench.judge.pairing import paired
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.report import Report, worst_of
from rnnbench.judge.running.binding import name_of
from rnnbench.judge.running.devices import describe_environment
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.nests import Inputs, is_inexact
from rnnbench.judge.running.placing import moved, moving
from rnnbench.judge.running.program import BadLossError, How, Loss, Program, module_of, outputs_of

Function = Callable[..., Any]


def check_model(
    model: Function,
    *inputs: Any,
    loss: Loss | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Report:
    """Check the gradients of `loss(model(*inputs, **kwargs))`, for code with no exact answer.

    It covers each parameter and each input that requires a gradient. The default loss is a random
    projection of every floating-point output.
    """
    given = Inputs.of(model, inputs, kwargs or {})
    program = program_of(model, given, loss)
    # Inputs are often targets or masks, so they count where asked for or where alone.
    how = How(as_given=any(p.requires_grad for p in program.parameters.values()))
    if not (how.as_given or any(map(is_inexact, given.tensors().values()))):
        raise BadLossError("no parameter or input needs a gradient, so there is none to check")
    return _reported(
        program, given, lambda: AgainstReference.of(program, None, given, how).judged(given, how)
    )


def compare_models(
    reference: Function,
    candidate: Function,
    *inputs: Any,
    loss: Loss | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Report:
    """Compare `candidate`, in its own dtype and on its own device, with `reference` in float64.

    Parameters pair up by name, else by order, and must hold the same values.
    """
    given = Inputs.of(candidate, inputs, kwargs or {})
    ours, theirs = (program_of(model, given, loss) for model in (reference, candidate))
    modules = all(isinstance(model, torch.nn.Module) for model in (reference, candidate))
    paired(ours, theirs, every=modules)
    given = moved(theirs, given, theirs.device, _cast_for(theirs, given))

    def compare() -> Report:
        if (void := _void(ours, theirs, reference is candidate, modules)) is not None:
            return void
        comparison = AgainstReference.of(theirs, moving(ours, given), given, How())
        # It may raise, or take another path, only for the inputs as they were given.
        plain = comparison.subject.program.run(given, as_given := How(as_given=True))
        report = comparison.judged(given, How())
        if not report or not plain.gradients or plain.gradients.keys() == _gradients(report):
            return report
        return worst_of([report, comparison.answer(given, as_given)])

    return _reported(theirs, given, compare, ours.device)


def _gradients(report: Report) -> set[str]:
    return {name for name in report.tensors if is_gradient(name)}


def program_of(model: Function, inputs: Inputs, loss: Loss | None) -> Program:
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"the model must be an nn.Module or a function, got {model!r}")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function of the model's output, got {loss!r}")
    module = module_of(model)
    if not (leaves := list(filter(is_inexact, [*module.parameters(), *inputs.tensors().values()]))):
        raise UsageError("there is no floating-point parameter or input to check")
    return Program(
        lambda given: outputs_of(given.passed_to(model), loss),
        module,
        name_of(model),
        leaves[0].device,
    )


def _cast_for(program: Program, inputs: Inputs) -> torch.dtype | None:
    """Inputs of one dtype take the module's. Mixed ones are meant to be so."""
    own = {p.dtype for p in program.parameters.values() if p.is_floating_point()}
    given = {t.dtype for t in inputs.tensors().values() if t.is_floating_point()}
    if not own or len(given) > 1 or given <= own:
        return None
    return max(own, key=lambda kind: torch.finfo(kind).eps)


def _void(ours: Program, theirs: Program, identical: bool, modules: bool) -> Report | None:
    places = {p.data_ptr() for p in ours.parameters.values() if p.numel()}
    shared = [name for name, p in theirs.parameters.items() if p.data_ptr() in places]
    if (shared and modules) or identical:
        reason = f"Both models hold the same tensors, so nothing is compared: {', '.join(shared)}."
        return Report("inconclusive", "shared-parameters", reason)
    if modules and ours.module.training != theirs.module.training:
        reason = "One model is in training mode and the other is not. Put both in the same mode."
        return Report("inconclusive", reason=reason)
    return None


def _reported(
    program: Program, inputs: Inputs, judge: Callable[[], Report], *devices: torch.device
) -> Report:
    try:
        with ExitStack() as stack:
            for device in (program.device, *devices):
                stack.enter_context(isolated(device))
            report = judge()
    except BadLossError:
        raise
    except (Exception, SystemExit) as error:
        report = failure_report(error)
    return report.about(
        program.name,
        program.precision(inputs),
        str(program.device),
        describe_environment(program.device),
    )
