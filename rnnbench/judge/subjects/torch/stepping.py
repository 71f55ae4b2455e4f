"""A recurrence's step function, looped over a whole sequence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.checks import BadArgumentError
from rnnbench.errors import UsageError, one_line
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.draws import Axes
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.protocol import WrongReturnError
from rnnbench.judge.subjects.torch.code import FunctionCode, module_of
from rnnbench.judge.subjects.torch.nests import (
    Function,
    arguments_for,
    map_named,
    mapped,
    named_tensors,
    parameters_of,
)
from rnnbench.recurrences.recurrence import Recurrence

_NO_FIRST_STATE = (
    "step raised on a state of None, and no final state is returned that would show its shape; "
    "let it start from None."
)
_OF_STATE = re.compile(r"state|cache|carry|hidden|^h")


@dataclass(frozen=True)
class Stepping:
    recurrence: Recurrence
    whole: FunctionCode
    inputs: Mapping[str, Axes]
    outputs: Mapping[str, int]  # those of the whole that have a time axis, with that axis
    finals: Sequence[str]  # and those that are its final state

    def code(self) -> FunctionCode:
        """It takes the arguments of the whole, and returns outputs under the names of the whole."""
        assert self.recurrence.step
        code = FunctionCode(partial(_looped, self, module_of(self.recurrence.step)))
        shared = {id(weight): name for name, weight in self.whole.parameters.items()}
        aliases = {n: shared.get(id(weight), f"step.{n}") for n, weight in code.parameters.items()}
        return replace(code, aliases=aliases)

    def time_axis(self, path: str) -> int | None:
        axes = self.inputs.get(f"argument.{path}") or self.inputs.get(path)
        return axes.time[0] if axes and axes.time else None

    def zero_state(self, given: Arguments) -> object:
        """Like the final one of the reference, or else of the whole. None if that has none."""
        returned = given.passed_to(self.recurrence.reference or self.whole.function)
        if not isinstance(returned, (tuple, list)) or len(returned) < 2:
            return None
        return map_named(lambda _, tensor: torch.zeros_like(tensor), returned[-1])


def _looped(stepping: Stepping, _: nn.Module, *args: Any, **keywords: Any) -> dict[str, Tensor]:
    """The module is named so that the judge finds its weights."""
    step, given = stepping.recurrence.step, arguments_for(stepping.whole.function, args, keywords)
    assert step
    state = map_named(
        lambda _, tensor: tensor.clone(), given.values.get(str(stepping.recurrence.state))
    )
    taken, tensors = _for_step(step, given, stepping.recurrence.state), named_tensors(given.values)
    axes = {path: stepping.time_axis(path) for path in tensors}
    length = next(tensors[path].shape[axis] for path, axis in axes.items() if axis is not None)
    outputs = []
    for time in range(length):

        def at_time(path: str, tensor: Tensor, time: int = time) -> Tensor:
            return (
                tensor if (axis := axes[path]) is None else tensor.select(axis, time).contiguous()
            )

        now = mapped(taken, at_time)
        try:
            returned = now.with_state(state).passed_to(step)
        except Exception as error:  # a step need not take None
            if time or state is not None:
                raise
            if (state := stepping.zero_state(given)) is None:
                raise UsageError(f"{_NO_FIRST_STATE} {one_line(error)}") from None
            returned = now.with_state(state).passed_to(step)
        if isinstance(returned, (tuple, list)) and len(returned) > 1:
            *returned, state = returned
        outputs.append([tensor.clone() for tensor in _inexact(returned)])
    if len(outputs[0]) != len(stepping.outputs):
        raise WrongReturnError(
            f"step returns {len(outputs[0])} outputs beside its state, and the whole sequence has "
            f"{len(stepping.outputs)} along time; write `return output, state`"
        )
    along = zip(stepping.outputs.items(), zip(*outputs))
    found = {name: torch.stack(each, axis) for (name, axis), each in along}
    finals = _inexact(state)
    return found | (
        dict(zip(stepping.finals, finals)) if len(finals) == len(stepping.finals) else {}
    )


def _for_step(step: Function, given: Arguments, state: str | None) -> Arguments:
    """The arguments that it takes. Its state goes to the parameter that no input is for."""
    parameters, names = parameters_of(step), list(given.values)
    if state in names[: given.positional]:
        return replace(given, state=state)
    known = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    free = [name for name in known[given.positional :] if name == state or name not in names]
    required = {parameter.name for parameter in parameters if parameter.default is parameter.empty}
    free.sort(key=lambda name: (name != state, name not in required, not _OF_STATE.search(name)))
    takes_any = len(known) < len(parameters) or not parameters
    if not (keyword := next(iter(free), state if takes_any else None)):
        raise BadArgumentError(
            f"step takes {', '.join(known)}, and none of them is left for its state; write "
            "step(*one step's inputs, state) -> (output, state)"
        )
    kept = [*names[: given.positional], *(names if takes_any else known)]
    values = {name: value for name, value in given.values.items() if name in kept and name != state}
    return Arguments(values, given.positional, keyword)


def _inexact(value: object) -> list[Tensor]:
    return list(filter(is_inexact, named_tensors(value).values()))
