"""The laws about steps and rows. Each gives two ways to call the code that must agree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from rnnbench.judge.laws.guards import NotTriedError
from rnnbench.judge.laws.parts import ALL, Layout
from rnnbench.judge.running.draws import Size
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import Outputs, Returned
from rnnbench.verdicts import Cause

Call = Callable[[Inputs], Outputs]


@dataclass(frozen=True)
class Pair:
    inputs: Inputs
    plain: Call
    changed: Call
    said: str  # what is so if the two differ
    gradients: bool = False
    row: int | None = None


def _like(other: Inputs, inputs: Inputs) -> Inputs:
    given = inputs.tensors()
    return other.mapped(lambda name, tensor: tensor.to(given.get(name, tensor)))


def future(call: Call, layout: Layout, size: Size) -> Iterator[Pair]:
    """An output doesn't depend on later steps."""
    if not layout.draws.recurrence.causal:
        raise NotTriedError("causal=False")
    if not any(len(axes.time) == 1 for axes in layout.outputs.values()):
        raise NotTriedError("no output has a time axis")
    inputs, other = (layout.draws.draw(size._replace(seed=seed)) for seed in (size.seed, 7))
    for step in sorted({1, size.seq_len // 2 + 1, size.seq_len - 1} & set(range(1, size.seq_len))):

        def changed(given: Inputs, step: int = step) -> Outputs:
            mixed = layout.spliced(given, _like(other, given), steps=slice(step, None))
            return layout.in_time(call(mixed), slice(step))

        def plain(given: Inputs, step: int = step) -> Outputs:
            return layout.in_time(call(given), slice(step))

        said = f"Outputs before step {step} change with the inputs from that step on."
        yield Pair(inputs, plain, changed, said)


def rows(call: Call, layout: Layout, size: Size) -> Iterator[Pair]:
    """A row doesn't depend on the other rows, or on its place among them."""
    if layout.draws.recurrence.padding == "packed":
        raise NotTriedError("packed documents share one row")
    if not any(axes.batch is not None for axes in layout.outputs.values()):
        raise NotTriedError("no output has a batch axis")
    if why := layout.undivided(size, along_time=False):
        raise NotTriedError(why)
    inputs, other = (layout.draws.draw(size._replace(seed=seed)) for seed in (size.seed, 7))
    blank = layout.draws.draw(size._replace(batch=1))
    first, last = slice(1), slice(size.batch - 1, None)

    def among_others(given: Inputs) -> Outputs:
        mixed = layout.spliced(given, _like(other, given), rows=slice(1, None))
        return layout.in_rows(call(mixed), first)

    def alone(given: Inputs) -> Outputs:
        return layout.in_rows(call(layout.part(given, blank, ALL, last, anew=False)))

    if size.batch > 1:
        said = "Row 0 changes with the other rows."
        yield Pair(
            inputs, lambda given: layout.in_rows(call(given), first), among_others, said, row=0
        )
        said, row = f"Row {size.batch - 1} differs from itself run alone.", size.batch - 1
        yield Pair(inputs, lambda given: layout.in_rows(call(given), last), alone, said, row=row)


def padding(call: Call, layout: Layout, size: Size) -> Iterator[Pair]:
    """A padded row, or a packed document, equals itself run alone."""
    draws, size = layout.draws, size._replace(ragged=True)
    if not (side := draws.recurrence.padding):
        raise NotTriedError("padding is not given")
    if why := layout.undivided(size, along_time=False):
        raise NotTriedError(why)
    inputs, lengths = draws.draw(size), draws.lengths(size)
    for row, (length, end) in enumerate(zip(lengths, accumulate(lengths))):
        start = {"right": 0, "left": size.seq_len - length, "packed": end - length}[side]
        steps, own = slice(start, start + length), slice(row, row + 1)
        if length == size.seq_len:
            continue
        blank = draws.draw(Size(length, 1))

        def among(given: Inputs, steps: slice = steps, own: slice = own) -> Outputs:
            outputs = call(given)
            return layout.in_rows(outputs, own) | layout.in_time(outputs, steps, own)

        def alone(
            given: Inputs, blank: Inputs = blank, steps: slice = steps, own: slice = own
        ) -> Outputs:
            outputs = call(layout.part(given, blank, steps, own, anew=True))
            return layout.in_rows(outputs) | layout.in_time(outputs)

        what = "Document" if side == "packed" else "Row"
        said = f"{what} {row}, of length {length}, differs from itself run alone."
        yield Pair(inputs, among, alone, said, row=row)


def handoff(call: Call, layout: Layout, size: Size) -> Iterator[Pair]:
    """Pieces of any sizes, with the state carried, equal the whole."""
    recurrence = layout.draws.recurrence
    if not recurrence.state or not recurrence.causal:
        raise NotTriedError("state is not given" if recurrence.causal else "causal=False")
    if why := layout.undivided(size, along_time=True):
        raise NotTriedError(why)
    inputs = layout.draws.draw(size)

    def whole(given: Inputs) -> Outputs:
        outputs = call(given)
        return layout.in_time(outputs) | _final(outputs, layout)

    for pieces in _splits(size.seq_len, recurrence.seq_lens):
        listed = ", ".join(map(str, pieces[:6])) + ", …" * (len(pieces) > 6)
        said = f"Pieces of {listed} steps, with the state carried, differ from the whole."
        yield Pair(inputs, whole, in_pieces(call, layout, size, pieces), said, gradients=True)


def _final(outputs: Outputs, layout: Layout) -> Outputs:
    """The final state, less what grows with the length and so is the cache's own business."""
    own = outputs.state_names if isinstance(outputs, Returned) else ()
    return {n: outputs[n] for n in own if not (layout.axes(n).time or layout.axes(n).irregular)}


def in_pieces(call: Call, layout: Layout, size: Size, pieces: Sequence[int]) -> Call:
    blanks = {length: layout.draws.draw(size._replace(seq_len=length)) for length in set(pieces)}

    def streamed(given: Inputs) -> Outputs:
        state, parts = given.values.get(str(given.state)), []
        for length, end in zip(pieces, accumulate(pieces)):
            piece = layout.part(given, blanks[length], slice(end - length, end), ALL, anew=False)
            outputs = call(piece if state is None else piece.given(str(given.state), state))
            if not isinstance(outputs, Returned) or (state := outputs.state) is None:
                raise NotTriedError("it returns no final state, last in a tuple or by its name")
            parts.append(layout.in_time(outputs))
            carried = outputs.state_names
        joined: dict[str, Tensor] = {
            name: torch.cat([part[name] for part in parts], layout.axes(name).time[0])
            for name in parts[0]
            if name not in carried
        }
        return layout.in_time(outputs) | joined | _final(outputs, layout)

    return streamed


def _splits(steps: int, allowed: Sequence[int] | None) -> list[tuple[int, ...]]:
    """Uneven ones too: some faults show only in a later piece that is longer than one step."""
    if allowed:
        even = [(n,) * (steps // n) for n in allowed if n < steps and not steps % n]
        uneven = [(n, steps - n) for n in allowed if steps - n in allowed]
        return list(dict.fromkeys([*even[-1:], *uneven[:1]]))
    third = steps // 3
    splits = [(third + 1, 1, steps - third - 2), (1, steps - 1)]
    splits = [(1,) * steps, *splits] if steps <= 12 else splits[: 1 + (steps < 100)]
    return list(dict.fromkeys(split for split in splits if len(split) > 1 and min(split) > 0))


Law = Callable[[Call, Layout, Size], Iterator[Pair]]
LAWS: dict[Cause, Law] = {
    "row-leak": rows,
    "future-leak": future,
    "padding-leak": padding,
    "state-handoff": handoff,
}
