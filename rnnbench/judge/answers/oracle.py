"""The exact answer: the forward pass and backpropagation through time, in NumPy float64."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.judge.answers.arithmetic import Exact
from rnnbench.recurrences.cells.cell import Cell, Saved

EXACT = Exact()
Factor = np.ndarray | float


@dataclass(frozen=True)
class Cut:
    """No gradient flows into `states` ("h", "c" or "hc") at step `first`, and `every` after it."""

    states: str
    every: int = 1
    first: int = 1

    def at(self, step: int) -> str:
        return self.states if step >= self.first and (step - self.first) % self.every == 0 else ""


@dataclass(frozen=True)
class Slip:
    """What a port may do otherwise in its forward pass."""

    reset_before: bool = False  # a GRU's reset gate is applied before the hidden matrix
    # A backward direction's outputs stay in its own order: that of all steps, or of each row's own.
    reversed: Literal["all", "own"] | None = None
    through_padding: tuple[int, ...] = ()  # the directions that take the padded steps too
    zero_padding: bool = False  # and find zeros there


NO_SLIP = Slip()


@dataclass
class Tape:
    """What one direction keeps for its backward pass, in the order in which it took its steps."""

    x: np.ndarray
    alive: np.ndarray | None  # (T, B, 1): False past a row's length
    previous_h: list[np.ndarray] = field(default_factory=list)
    unprojected: list[np.ndarray] = field(default_factory=list)
    saved: list[Saved] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    outputs: Arrays
    tapes: list[Tape]
    dropout: Sequence[Factor]  # the factor on each layer's input


def time_major(case: Case, sequence: np.ndarray) -> np.ndarray:
    """Between the case's layout and (T, B, ·), in either direction."""
    return sequence.swapaxes(0, 1) if case.batch_first else sequence


def forward(
    case: Case,
    arrays: Arrays,
    r: Exact = EXACT,
    *,
    dropout: Sequence[Factor] | None = None,
    slip: Slip = NO_SLIP,
) -> Trace:
    """`dropout` is needed only for a rate strictly between 0 and 1."""
    dropout = dropout or [1.0] + [1.0 - case.dropout] * (case.num_layers - 1)
    x = time_major(case, arrays["x"])
    alive = None
    if case.lengths is not None:
        alive = (np.arange(case.seq_len)[:, None] < np.array(case.lengths))[..., None]
    tapes: list[Tape] = []
    finals, suffixes = [], case.suffixes()
    for layer in range(case.num_layers):
        x, halves = r(x * dropout[layer]), []
        x = x * alive if slip.zero_padding and alive is not None else x
        for side in range(case.directions):
            index, order = len(tapes), slice(None, None, -1 if side else 1)
            counted = None if alive is None or side in slip.through_padding else alive[order]
            tapes.append(Tape(x[order], counted))
            state = [arrays[name][index] for name in case.state_names]
            w = _weights(arrays, suffixes[index])
            output, final = _run(case.equations, w, tapes[-1], state, r, slip.reset_before)
            halves.append(_slipped(case, output[order], slip) if side else output)
            finals.append(final)
        x = np.concatenate(halves, 2)
    x = x * alive if slip != NO_SLIP and alive is not None else x
    values = [time_major(case, x), *map(np.array, zip(*finals))]
    return Trace(dict(zip(case.output_names, values)), tapes, dropout)


def _slipped(case: Case, output: np.ndarray, slip: Slip) -> np.ndarray:
    if slip.reversed != "own" or case.lengths is None:
        return output[::-1] if slip.reversed else output
    turned = output.copy()
    for row, length in enumerate(case.lengths):
        turned[:length, row] = output[:length, row][::-1]
    return turned


def backward(
    case: Case,
    arrays: Arrays,
    trace: Trace,
    r: Exact = EXACT,
    *,
    slopes: Sequence[np.ndarray] = (),
    cut: Cut | None = None,
) -> Arrays:
    """The gradients. A ReLU RNN needs `slopes`: one (T, B, H) array for each tape."""
    grads = {f"grad_{name}": np.zeros_like(arrays[name]) for name in case.state_names}
    above, suffixes = time_major(case, arrays["grad_output"]), case.suffixes()
    for layer in reversed(range(case.num_layers)):
        below = np.zeros(())
        for side, d_output in enumerate(np.split(above, case.directions, 2)):
            index, order = layer * case.directions + side, slice(None, None, -1 if side else 1)
            tape, w = trace.tapes[index], _weights(arrays, suffixes[index])
            d_final = [arrays[f"grad_{name}"][index] for name in case.output_names[1:]]
            saved = list(slopes[index]) if slopes else tape.saved
            dx, d_state, dw = _unwind(
                case.equations, w, tape, saved, d_output[order], d_final, r, cut
            )
            below = below + dx[order]
            for name, value in zip(case.state_names, d_state):
                grads[f"grad_{name}"][index] = value
            grads |= {f"grad_{name}{suffixes[index]}": value for name, value in dw.items()}
        above = below * trace.dropout[layer]
    grads["grad_x"] = time_major(case, above)
    return {name: grads[name] for name in case.result_shapes() if name in grads}


def _weights(arrays: Arrays, suffix: str) -> Arrays:
    kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
    return {kind: arrays[kind + suffix] for kind in kinds if kind + suffix in arrays}


def _each_step(r: Exact, sequence: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return r.dot(sequence.reshape(-1, len(matrix)), matrix).reshape(*sequence.shape[:2], -1)


def _run(
    cell: Cell, w: Arrays, tape: Tape, state: list[np.ndarray], r: Exact, reset_before: bool
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    h, c = r(state[0]), state[-1]
    from_x = _each_step(r, tape.x, w["weight_ih"].T) + w.get("bias_ih", 0.0)
    recurrent, bias = np.ascontiguousarray(w["weight_hh"].T), w.get("bias_hh", 0.0)
    outputs = []
    for t in range(len(from_x)):
        from_h = r.dot(h, recurrent) + bias
        if reset_before and cell.reset_before:
            cell.reset_before(w, from_x[t], from_h, h)
        new_h, new_c, saved = cell.forward(r, from_x[t], from_h, h, c)
        tape.previous_h.append(h)
        tape.saved.append(saved)
        if "weight_hr" in w:
            tape.unprojected.append(new_h)
            new_h = r.dot(new_h, w["weight_hr"].T)
        if tape.alive is not None:
            new_h, new_c = np.where(tape.alive[t], new_h, h), np.where(tape.alive[t], new_c, c)
        h, c = new_h, new_c
        outputs.append(h)
    output = np.array(outputs)
    return (output if tape.alive is None else output * tape.alive), (h, c)


def _unwind(
    cell: Cell,
    w: Arrays,
    tape: Tape,
    saved: Sequence[Saved],
    d_output: np.ndarray,
    d_final: list[np.ndarray],
    r: Exact,
    cut: Cut | None,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], Arrays]:
    dh, dc = d_final[0], d_final[-1]
    steps, batch, _ = d_output.shape
    d_from_x = np.empty((steps, batch, len(w["weight_hh"])))
    d_from_h = np.empty_like(d_from_x) if cell.reset_before else d_from_x  # a gate lies between
    d_projected = np.empty_like(d_output)
    for t in reversed(range(steps)):
        d_new_h, d_new_c = r(dh + d_output[t]), dc
        if tape.alive is not None:
            d_new_h, d_new_c = d_new_h * tape.alive[t], d_new_c * tape.alive[t]
        if "weight_hr" in w:
            d_projected[t] = d_new_h
            d_new_h = r.dot(d_new_h, w["weight_hr"])
        d_from_x[t], d_from_h[t], bypass, d_old_c = cell.backward(r, saved[t], d_new_h, d_new_c)
        d_old_h = r.dot(d_from_h[t], w["weight_hh"]) + bypass
        if tape.alive is not None:
            d_old_h = np.where(tape.alive[t], d_old_h, dh)
            d_old_c = np.where(tape.alive[t], d_old_c, dc)
        severed = cut.at(t) if cut else ""
        dh = 0 * dh if "h" in severed else d_old_h
        dc = 0 * dc if "c" in severed else d_old_c
    dw = {
        "weight_ih": r.over_time(d_from_x, tape.x),
        "weight_hh": r.over_time(d_from_h, np.array(tape.previous_h)),
    }
    if "bias_ih" in w:
        ones = np.ones((steps, batch, 1))
        dw["bias_ih"] = r.over_time(d_from_x, ones)[:, 0]
        dw["bias_hh"] = r.over_time(d_from_h, ones)[:, 0]
    if "weight_hr" in w:
        dw["weight_hr"] = r.over_time(d_projected, np.array(tape.unprojected))
    return _each_step(r, d_from_x, w["weight_ih"]), (dh, dc), dw
