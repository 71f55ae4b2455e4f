"""A stream ten times as long as a model's example, cut into ten pieces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.torch.nests import named_tensors
from rnnbench.measure.models.example import Example, Given, tensors_of, with_tensors
from rnnbench.measure.models.sizes import Sizes

PIECES = 10


@dataclass(frozen=True)
class Stream:
    """Ten calls that hand on their state, or else one long call."""

    inputs: Given
    is_one_call: bool
    carried: Mapping[int, int]  # for each input tensor that is state, the output that continues it
    returned: object  # on the example

    def through(self, call: Callable[..., Any], *inputs: Any) -> list[list[Tensor]]:
        """The outputs of each piece."""
        if self.is_one_call:
            return self._cut(self._outputs(call(*inputs)))
        pieces, tensors = [], tensors_of(inputs)
        for _ in range(PIECES):
            outputs = self._outputs(call(*with_tensors(inputs, tensors)))
            pieces.append([output.clone() for output in outputs])
            for place, output in self.carried.items():
                tensors[place] = outputs[output]
        return pieces

    def keeps(
        self,
        budget: Callable[[Any, Any], object],
        expected: list[list[Tensor]],
        got: list[list[Tensor]],
    ) -> object:
        """A user's budget, for each piece that has all of a call's outputs."""
        count = len(tensors_of(self.returned))
        whole = [pair for pair in zip(expected, got) if len(pair[0]) == count]
        return all(budget(*(with_tensors(self.returned, side) for side in pair)) for pair in whole)

    def _outputs(self, returned: object) -> list[Tensor]:
        """By their names where those agree, and else by their order."""
        ours, names = named_tensors(returned), named_tensors(self.returned).keys()
        return [ours[name] for name in (names if names == ours.keys() else ours)]

    def _cut(self, outputs: list[Tensor]) -> list[list[Tensor]]:
        """What has no time axis belongs to the last piece."""
        pieces: list[list[Tensor]] = [[] for _ in range(PIECES)]
        for output, short in zip(outputs, tensors_of(self.returned)):
            grown = [axis for axis, (a, b) in enumerate(zip(output.shape, short.shape)) if a != b]
            parts = output.tensor_split(PIECES, grown[0]) if grown else (output,)
            for piece, part in zip(pieces[-len(parts) :], parts):
                piece.append(part)
        return pieces


def stream_of(example: Example, sizes: Sizes, takes: Callable[[Given], bool]) -> Stream | None:
    outputs = tensors_of(returned := example.returned(example.inputs))
    if (carried := _carried(example, sizes, outputs)) or example.habits.keeps_state:
        return Stream(example.inputs, False, carried, returned)
    if sizes.time and takes(inputs := sizes.at_length(PIECES * sizes.time.size)):
        return Stream(inputs, True, {}, returned)
    return None


def _carried(example: Example, sizes: Sizes, outputs: list[Tensor]) -> dict[int, int]:
    """A state is an input with no time axis and an output of its shape. Both tend to come last."""
    timed, carried = sizes.time.places if sizes.time else {}, dict[int, int]()
    given = list(enumerate(named_tensors(example.inputs).items()))
    for place, (name, tensor) in given[0 if timed else 1 :][::-1]:
        kind = tensor.shape, tensor.dtype
        like = (n for n, output in enumerate(outputs) if (output.shape, output.dtype) == kind)
        free = [number for number in like if number not in carried.values()]
        if free and name not in timed and is_inexact(tensor):
            carried[place] = free[-1]
    tensors = [
        outputs[carried[place]] if place in carried else tensor for place, (_, tensor) in given
    ]
    return carried if carried and example.takes(with_tensors(example.inputs, tensors)) else {}
