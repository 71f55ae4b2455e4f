"""The numbers of a case."""

import math
import os

import numpy as np

from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format
from rnnbench.errors import UsageError

Arrays = dict[str, np.ndarray]

LIMIT_VARIABLE = "RNNBENCH_MAX_GB"
DEFAULT_LIMIT_GB = 8.0


def draw_arrays(case: Case, dtype: Format) -> Arrays:
    """The weights, `x`, the initial state and the cotangents, rounded to `dtype`.

    `RandomState` has a frozen stream, so the numbers are the same on every version of numpy.
    """
    require_room(case)
    random = np.random.RandomState(case.seed)
    arrays = {
        name: case.weight_scale * _weight(case, shape, random)
        for name, shape in case.weight_shapes().items()
    }
    for name, shape in case.input_shapes().items():
        arrays[name] = random.standard_normal(shape)
    for name in case.state_names:
        state = arrays[name].reshape(-1)
        if state.size > 1 and abs(np.sign(state).sum()) == state.size:
            state[0] = -state[0]
    for name, shape in case.output_shapes().items():
        arrays[f"grad_{name}"] = random.standard_normal(shape)
    for name in arrays.keys() - case.weight_shapes().keys():
        arrays[name] *= case.input_scale * (case.initial_state or name not in case.state_names)
    if case.zero_steps:
        steps, rows = np.indices((case.seq_len, case.batch))
        zero = (steps + rows) % 3 == 1
        arrays["x"][zero.T if case.batch_first else zero] = 0
    # Passing through float32 lets a program in any precision read exactly the same numbers.
    return {
        name: dtype.round(a.astype(np.float32).astype(np.float64)) for name, a in arrays.items()
    }


def padded_steps(case: Case) -> np.ndarray:
    """True past each row's length. It has the axes of `x`, with one feature."""
    padded = np.arange(case.seq_len)[:, None] >= np.array(
        case.lengths or [case.seq_len] * case.batch
    )
    return (padded.T if case.batch_first else padded)[..., None]


def _weight(case: Case, shape: tuple[int, ...], random: np.random.RandomState) -> np.ndarray:
    if case.init == "uniform":
        bound = 1 / math.sqrt(case.hidden_size)
        return random.uniform(-bound, bound, shape)
    if len(shape) == 1:
        return np.zeros(shape)
    block = min(shape[0], case.hidden_size)  # one identity matrix for each gate
    return np.tile(np.eye(block, shape[1]), (shape[0] // block, 1))


def require_room(case: Case) -> None:
    """Refuse a case that would not fit, from its sizes alone."""
    gates, stack = len(case.equations.gates), case.num_layers * case.directions
    widest = max(case.input_size, case.directions * case.hidden_size)
    weights = stack * gates * case.hidden_size * (widest + case.hidden_size)
    per_row = stack * case.hidden_size * (5 * gates + 12) + 10 * case.input_size
    per_step = 8 * case.batch * per_row + 4000 * stack  # the second term is Python's own objects
    needed = (case.seq_len * per_step + 8 * 12 * weights) / 1e9
    if needed > (limit := limit_in_gb()):
        raise UsageError(
            f"this case needs about {needed:,.1f} GB of memory and the limit is {limit:g} GB; "
            f"use a smaller case, or raise the limit with {LIMIT_VARIABLE}={math.ceil(needed)}"
        )


def limit_in_gb() -> float:
    setting = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        return float(setting)
    except ValueError:
        raise UsageError(f"{LIMIT_VARIABLE} must be a number of GB, got {setting!r}") from None
