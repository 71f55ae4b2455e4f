"""A `Case` as inputs: its own numbers, or those of a like case of another size."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rnnbench.cases.arrays import Arrays, draw_arrays
from rnnbench.cases.case import Case, Shapes
from rnnbench.cases.formats import Format
from rnnbench.errors import UsageError
from rnnbench.judge.subjects.draws import Draws, Size, row_lengths
from rnnbench.judge.subjects.inputs import Arguments, Inputs, Slot, drawn_cotangents

# Changes to a `Case`. Trained networks saturate; at the largest scale, exp overflows in float32.
REGIMES: Mapping[str, Mapping[str, object]] = {
    **{f"inputs times {scale}": {"input_scale": scale} for scale in (8, 30, 300)},
    "zero inputs": {"zero_steps": True},
}


def case_inputs(case: Case, dtype: Format, device: str) -> Inputs:
    numbers = draw_arrays(case, dtype)
    states = case.state_names if case.initial_state else ()
    slots = {name: Slot(dtype.name, device, is_state=name in states) for name in ("x", *states)}

    def arrange(arrays: Mapping[str, object]) -> Arguments:
        state = tuple(arrays[name] for name in states)
        given = state[0] if len(state) == 1 else state or None
        return Arguments({"x": arrays["x"], "state": given}, 2, "state")

    def cotangents(shapes: Shapes) -> Arrays:
        if shapes != case.output_shapes():  # of outputs that a law has made of them
            return drawn_cotangents(shapes)
        return {name: numbers[f"grad_{name}"] for name in shapes}

    arrays = {name: numbers[name] for name in (*case.weight_shapes(), *slots)}
    return Inputs(
        arrays, slots, arrange, dtype, cotangents, lengths=tuple(case.lengths or ()), case=case
    )


def oracle_arrays(inputs: Inputs, case: Case, cotangents: Arrays) -> Arrays:
    """All that `draw_arrays` gives and in its order, with zeros for what the inputs leave out."""
    arrays = {name: inputs.arrays[name] for name in case.weight_shapes()}
    for name, shape in case.input_shapes().items():
        arrays[name] = inputs.arrays.get(name, np.zeros(shape))
    for name, shape in case.output_shapes().items():
        arrays[f"grad_{name}"] = cotangents.get(name, np.zeros(shape))
    return arrays


def size_of(case: Case) -> Size:
    return Size(case.seq_len, case.batch, ragged=case.lengths is not None)


def resized(case: Case, size: Size) -> Case:
    changes: dict[str, object] = {
        "seq_len": size.seq_len,
        "batch": size.batch,
        "seed": (case.seed + size.seed) % 2**32,
    }
    if size[:3] != size_of(case)[:3]:
        packed = size.ragged or case.lengths is not None
        changes["lengths"] = row_lengths(size, "right") if packed else None
    if size.width:
        changes |= {"hidden_size": size.width, "input_size": size.width // 2 - 1 | 1}
    if size.stateless:
        changes["initial_state"] = False
    try:
        return replace(case, **changes, **REGIMES.get(size.regime, {}))  # type: ignore[arg-type]
    except UsageError as error:  # such as a width below its proj_size
        raise NotImplementedError(str(error)) from None


def case_draws(case: Case, dtype: Format, device: str, any_width: bool = False) -> Draws:
    return Draws(
        lambda size: case_inputs(resized(case, size), dtype, device),
        state=True,
        causal=not case.bidirectional,
        padding="right",
        width=case.hidden_size if any_width else None,
        regimes=list(REGIMES)[::3] if dtype.name == "float16" else list(REGIMES),
    )
