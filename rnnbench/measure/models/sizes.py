"""Finds which axes of a model's inputs are time and batch, by trying what the model takes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.torch.nests import map_named, named_tensors
from rnnbench.measure.models.example import Example, Given, tensors_of
from rnnbench.variants.switches import native_kernels

_MOST_TRIES = 64  # for one axis
_LEADING = 3  # inputs


@dataclass(frozen=True)
class _Padded:
    """Stands for a packed sequence."""

    steps: Tensor
    lengths: Tensor


@dataclass(frozen=True)
class _Listed:
    """Stands for a list of whole numbers, such as lengths."""

    numbers: Tensor


@dataclass(frozen=True)
class Axis:
    size: int
    places: Mapping[str, tuple[int, ...]]  # in each input tensor that has it, by the tensor's name
    with_lengths: bool  # the vectors of whole numbers up to its size follow it


@dataclass(frozen=True)
class Sizes:
    inputs: Given
    time: Axis | None
    batch: Axis | None

    def at_length(self, length: int) -> Given:
        if not self.time:
            raise NotImplementedError("the model takes no other length than its example's")
        return _resized(self.inputs, self.time, length, in_order=False)

    def at_batch(self, rows: int) -> Given:
        assert self.batch
        return _resized(self.inputs, self.batch, rows, in_order=True)


def other_values(sizes: Sizes) -> Given:
    """Of the example's shapes. Tokens move on by a step, and masks and lengths stay."""
    first, places = next(iter(sizes.time.places.items())) if sizes.time else ("", ())

    def changed(name: str, tensor: Tensor) -> Tensor:
        moved = tensor.roll(1, places[0]) if name == first else tensor
        is_whole = not moved.is_floating_point() or moved.equal(moved.round())
        return moved.detach() if is_whole else 0.75 * moved.detach()

    return _closed(map_named(changed, _opened(sizes.inputs)))


def sizes_of(example: Example) -> Sizes:
    """By the first input that has a time axis. A state may come before that."""
    tensors = {n: t for n, t in named_tensors(_opened(example.inputs)).items() if t.dim()}
    found = []
    for name in list(tensors)[:_LEADING]:
        # oneDNN takes packed rows of any width without a word, and reads what isn't there.
        with native_kernels(example.device):
            found.append(_by_first(example, {name: tensors[name]} | tensors))
        if found[-1].time:
            return found[-1]
    return found[0] if found else Sizes(example.inputs, None, None)


def _by_first(example: Example, tensors: Mapping[str, Tensor]) -> Sizes:
    """A change in the first step spreads, and one in a row doesn't."""
    spreads = []
    for place in range(next((t.dim() for t in tensors.values()), 0)):
        if found := _free_axis(example, tensors, place):
            spreads.append((_spread(example, *found), found[0]))
    ranked = [axis for _, axis in sorted(spreads, key=lambda pair: -pair[0])]
    if len(spreads) == 1 and spreads[0][0] < 2:
        return Sizes(example.inputs, None, ranked[0])
    return Sizes(example.inputs, ranked[0] if ranked else None, ranked[-1] if ranked[1:] else None)


def _free_axis(
    example: Example, tensors: Mapping[str, Tensor], place: int
) -> tuple[Axis, Given] | None:
    """With inputs in which it is longer, where the model takes such."""
    for axis in islice(_possible(tensors, place), _MOST_TRIES):
        for size in dict.fromkeys([axis.size + 2, max(3, 2 * axis.size)]):
            with suppress(RuntimeError):  # such rows and lengths can't even be packed
                if example.takes(inputs := _resized(example.inputs, axis, size, in_order=True)):
                    return axis, inputs
    return None


def _possible(tensors: Mapping[str, Tensor], place: int) -> Iterator[Axis]:
    """Other tensors' axes of the same size may go with it. Tensors of one shape go together."""
    (first, leading), *others = tensors.items()
    size = leading.shape[place]
    alike = dict.fromkeys(
        (tensor.shape, axis)
        for _, tensor in others
        for axis in range(tensor.dim())
        if tensor.shape[axis] == size
    )
    # Lengths go with the rows even where a model would take too few of them without a word.
    vectors = [t for _, t in others if _may_be_lengths(t, max(leading.shape))]
    rows = tuple(dict.fromkeys((t.shape, 0) for t in vectors if len(t) == size > 1))
    every = (c for count in range(len(alike) + 1) for c in combinations(alike, count))
    for chosen in chain([rows] if rows else [], every) if size else ():
        places = {n: tuple(a for shape, a in chosen if shape == t.shape) for n, t in others}
        places = {first: (place,)} | {name: axes for name, axes in places.items() if axes}
        follow = any(_may_be_lengths(t, size) for name, t in others if name not in places)
        yield from (Axis(size, places, follows) for follows in dict.fromkeys([follow, False]))


def _may_be_lengths(tensor: Tensor, most: int) -> bool:
    if tensor.dim() != 1 or is_inexact(tensor) or tensor.dtype == torch.bool or not len(tensor):
        return False
    return bool(tensor.min() >= 1 and tensor.max() <= most)


def _spread(example: Example, axis: Axis, inputs: Given) -> float:
    """Over how many of its places a change at the first one reaches the outputs."""
    first, (place,) = next(iter(axis.places.items()))
    opened = _opened(inputs)
    size = named_tensors(opened)[first].shape[place]

    def changed(name: str, tensor: Tensor) -> Tensor:
        if name != first or tensor.dtype == torch.bool:
            return tensor
        other, start = tensor.clone(), tensor.narrow(place, 0, 1)
        moved = 0.5 * start + 0.25 if is_inexact(tensor) else (start + 1) % (tensor.max() + 1)
        other.narrow(place, 0, 1).copy_(moved)
        return other

    try:
        runs = (example.returned(given) for given in (inputs, _closed(map_named(changed, opened))))
        moved = [a != b for a, b in zip(*map(tensors_of, runs)) if is_inexact(a)]
        return (
            size
            * sum(int(changes.sum()) for changes in moved)
            / sum(changes.numel() for changes in moved)
        )
    except Exception:  # those numbers are invalid for it, and the longer axis is taken for time
        return float(size)


def _resized(inputs: Given, axis: Axis, size: int, in_order: bool) -> Given:
    """Rows stay `in_order`, as sorted lengths need. Steps start over, and lengths follow them."""
    steps = torch.arange(size)
    chosen = steps * axis.size // size if in_order else steps % axis.size

    def resized(name: str, tensor: Tensor) -> Tensor:
        if name not in axis.places:
            is_lengths = axis.with_lengths and _may_be_lengths(tensor, axis.size)
            return -(-tensor * size // axis.size) if is_lengths else tensor
        found = tensor.detach()
        for place in axis.places[name]:
            found = found.index_select(place, chosen.to(tensor.device))
        if size > axis.size and tensor.is_floating_point() and not tensor.equal(tensor.round()):
            shape = [
                size if dimension == axis.places[name][0] else 1
                for dimension in range(tensor.dim())
            ]
            found = found * torch.linspace(1, 0.75, size).to(found).view(shape)  # no two are alike
        return found

    return _closed(map_named(resized, _opened(inputs)))


def _opened(inputs: Given) -> Given:
    def opened(value: object) -> object:
        if isinstance(value, PackedSequence):
            return _Padded(*pad_packed_sequence(value))
        is_listed = isinstance(value, list) and value and all(type(item) is int for item in value)
        return _Listed(torch.tensor(value)) if is_listed else value

    return tuple(map(opened, inputs))


def _closed(inputs: Given) -> Given:
    def closed(value: object) -> object:
        if isinstance(value, _Padded):
            is_sorted = value.lengths.equal(value.lengths.sort(descending=True)[0])
            return pack_padded_sequence(value.steps, value.lengths, enforce_sorted=is_sorted)
        return value.numbers.tolist() if isinstance(value, _Listed) else value

    return tuple(map(closed, inputs))
