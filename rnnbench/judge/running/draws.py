"""A recurrence's inputs at any size, and which of their axes are time and batch."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnbench.errors import UsageError, one_line
from rnnbench.judge.running.isolation import replay
from rnnbench.judge.running.nests import Inputs, is_opaque, parameters_of, tensors_within
from rnnbench.recurrences.recurrence import Recurrence


class Size(NamedTuple):
    seq_len: int
    batch: int  # for packed documents, their number
    ragged: bool = False  # with padding, whether the rows differ in length
    seed: int = 0


@dataclass(frozen=True)
class Axes:
    time: tuple[int, ...] = ()  # a mask of steps against steps has two
    batch: int | None = None
    irregular: bool = False  # its shape follows the sizes in some other way


def axes_of(
    shapes: Sequence[Mapping[str, tuple[int, ...]]], sizes: Sequence[Size]
) -> dict[str, Axes]:
    """From the shapes at one size, at another length and with another batch."""
    found = {}
    for name, shape in shapes[0].items():
        if any(len(other.get(name, (0,) * 99)) != len(shape) for other in shapes):
            found[name] = Axes(irregular=True)
            continue
        along = list(zip(*(other[name] for other in shapes)))
        lengths, batches = (tuple(own) for own in list(zip(*sizes))[:2])
        time = tuple(axis for axis, own in enumerate(along) if own == lengths)
        batch = [axis for axis, own in enumerate(along) if own == batches]
        moving = {axis for axis, own in enumerate(along) if len(set(own)) > 1}
        irregular = bool(moving - {*time, *batch}) or len(batch) > 1
        found[name] = Axes(time, batch[0] if batch else None, irregular)
    return found


@dataclass(frozen=True)
class Draws:
    recurrence: Recurrence
    impl: Any  # whose signature names positional inputs
    device: torch.device
    on_host: frozenset[str] | None = None  # once known, all other tensors move to the device

    def lengths(self, size: Size) -> list[int]:
        steps, rows = size[:2]
        if self.recurrence.padding == "packed":
            cuts = {steps * part // 7 for part in (1, 5, 3)[: rows - 1]} if size.ragged else set()
            ends = sorted((cuts | {steps}) - {0})
            return [stop - start for start, stop in zip([0, *ends], ends)]
        shorter = [max(1, (2 * steps) // 3), steps, 1, max(1, steps - 1)]
        return (
            [shorter[row % 4] for row in range(rows)]
            if size.ragged and rows > 1
            else [steps] * rows
        )

    def draw(self, size: Size, lengths: list[int] | None = None) -> Inputs:
        padding, state = self.recurrence.padding, self.recurrence.state
        arguments: list[Any] = [size.seq_len, 1 if padding == "packed" else size.batch]
        extra = {"lengths": lengths or self.lengths(size)} if padding else {}
        replay(self.device, 1000 * size.seed + size.seq_len + 1)
        try:
            made = self.recurrence.inputs(*arguments, **extra)
        except Exception as error:
            call = ", ".join([*map(str, arguments), *(f"{k}={v}" for k, v in extra.items())])
            raise UsageError(
                f"inputs({call}) raised {one_line(error)}. It must take these arguments; "
                "for code that takes only some lengths, give seq_lens"
            ) from error
        made = (made,) if isinstance(made, Tensor) else made
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            inputs = Inputs(dict(made), state=state)
        elif isinstance(made, (tuple, list)):
            inputs = replace(Inputs.of(self.impl, tuple(made), {}), state=state)
        else:
            raise UsageError(
                f"inputs returned {type(made).__name__}; return a dict of keyword arguments, a "
                "tuple of positional ones, or one tensor"
            )
        inputs = replace(inputs, lengths=tuple(extra.get("lengths", ())))
        if (on_host := self.on_host) is None:
            return inputs
        return inputs.mapped(lambda name, t: t if name in on_host else t.to(self.device))

    @cached_property
    def probes(self) -> list[Size]:
        """Three small sizes that differ in one way each."""
        first, second, *_ = [*(self.recurrence.seq_lens or (5, 7)), 0]
        second = second or 2 * first
        first, second = (first, second) if first >= 3 else (second, first)
        packed = self.recurrence.padding == "packed"
        return [Size(first, 2, packed), Size(second, 2, packed), Size(first, 3, packed)]

    @cached_property
    def axes(self) -> dict[str, Axes]:
        tensors = [self.draw(size).tensors() for size in self.probes]
        shapes = [{name: tuple(t.shape) for name, t in own.items()} for own in tensors]
        if shapes[0] == shapes[1]:
            raise UsageError(
                f"inputs gives tensors of the same shapes for seq_len {self.probes[0].seq_len} and "
                f"{self.probes[1].seq_len}; make the time axis seq_len long"
            )
        return axes_of(shapes, self.probes)

    @cached_property
    def structure(self) -> frozenset[str]:
        """The tensors that are the same in every draw, such as masks, lengths and positions."""
        size = max(self.probes)._replace(ragged=True)
        first, *others = (self.draw(size._replace(seed=seed)).tensors() for seed in range(3))
        return frozenset(
            name
            for name, tensor in first.items()
            if all(name in other and torch.equal(tensor, other[name]) for other in others)
        )

    def has_drawn_cache(self) -> bool:
        """Whether `inputs` fills an opaque cache with numbers, whose rows can't be told apart."""
        caches = (self.draw(self.probes[0]._replace(seed=seed)) for seed in range(2))
        first, second = (own.values.get(own.state or "") for own in caches)
        pairs = zip(tensors_within(first), tensors_within(second)) if is_opaque(first) else ()
        return not all(torch.equal(*pair) for pair in pairs)

    def require_state_keyword(self, function: Any, role: str) -> None:
        parameters, state = parameters_of(function), self.recurrence.state
        takes_any = any(p.kind == inspect.Parameter.VAR_KEYWORD for p in parameters)
        names = [p.name for p in parameters]
        if state and parameters and not takes_any and state not in names:
            raise UsageError(
                f"state={state!r}, but the {role} takes only {', '.join(names)}; "
                "name the keyword that takes the carried state"
            )
