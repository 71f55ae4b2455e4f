"""Calls code on a sequence in pieces, with the state carried, and joins what comes back."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Shapes
from rnnbench.cases.gradient import Gradient, tensor_of
from rnnbench.judge.answers.reference import OtherShapesError
from rnnbench.judge.discrepancy import Results, or_zero
from rnnbench.judge.laws.parts import ALL, Parts
from rnnbench.judge.subjects.caller import Run, Way
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Inputs, drawn_cotangents, piece_name
from rnnbench.judge.subjects.protocol import How


def in_pieces(run: Way, parts: Parts, size: Size, lengths: Sequence[int]) -> Way:
    """Its outputs are those along time, and the final state less what grows with the length."""
    blanks = {n: parts.draws.draw(size._replace(seq_len=n)) for n in set(lengths)}
    ends, numbers = list(accumulate(lengths)), range(len(lengths))
    timed = [name for name in parts.outputs if parts.has_time(name) and name not in parts.carried]
    final = [n for n in parts.carried if not (parts.axes(n).time or parts.axes(n).irregular)]

    def cotangents(shapes: Shapes) -> Arrays:
        given: Arrays = {}
        for name in timed:
            axis, shape = parts.axes(name).time[0], list(shapes[name])
            shape[axis] = ends[-1]
            pieces = np.split(drawn_cotangents({name: tuple(shape)})[name], ends[:-1], axis)
            given |= {piece_name(name, number): pieces[number] for number in numbers}
        for name in final:
            last = piece_name(name, numbers[-1])
            given[last] = drawn_cotangents({name: shapes[last]})[name]
        return given

    def way(inputs: Inputs, how: How) -> Run:
        first, *later = (
            parts.part(inputs, blanks[length], slice(end - length, end), ALL, anew=False)
            for length, end in zip(lengths, ends)
        )
        later = [piece.without_state() for piece in later]
        found = run(replace(first, later=tuple(later), cotangents=cotangents), how)
        outputs = {name: _joined(found.outputs, name, numbers, parts) for name in timed}
        outputs |= {
            name: or_zero(found.outputs.get(piece_name(name, numbers[-1]))) for name in final
        }
        gradients = _gradients(found.gradients, inputs, [first, *later], parts)
        return Run(outputs, gradients, found.seen)

    return way


def _joined(outputs: Results, name: str, numbers: range, parts: Parts) -> np.ndarray:
    pieces = [or_zero(outputs.get(piece_name(name, number))) for number in numbers]
    try:
        return np.concatenate(pieces, parts.axes(name).time[0])
    except ValueError:
        shapes = sorted({piece.shape for piece in pieces})
        raise OtherShapesError({name: shapes[0]}, {name: shapes[-1]}) from None


def _gradients(found: Results, inputs: Inputs, pieces: list[Inputs], parts: Parts) -> Results:
    """Of the whole. Masks and positions are left out: a piece may have been given its own."""
    gradients = {}
    for key in found:
        name = tensor_of(key)
        if name not in inputs.arrays:
            continue
        if name not in inputs.slots or inputs.slots[name].is_state:
            gradients[key] = found[key]
        elif name not in parts.draws.structure and len(time := parts.draws.axes[name].time) < 2:
            of_pieces = [
                or_zero(found[Gradient(piece_name(name, number))])
                + np.zeros(piece.arrays[name].shape)
                for number, piece in enumerate(pieces)
            ]
            gradients[key] = np.concatenate(of_pieces, time[0]) if time else np.sum(of_pieces, 0)
    return gradients
