"""Finds the bias without which the exact answer is what the code gave."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.gradient import is_gradient
from rnnbench.judge.comparing.budgets import relative_errors
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import Fit, Results, or_zero
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.recurrences.cells import CELLS

_MOST_BIASES, _MOST_IN_PARTS = 64, 12
_OF_LAYER = re.compile(r"_l\d+(_reverse)?$")
_GATES = {len(cell.gates): cell.gates for cell in CELLS.values() if len(cell.gates) > 1}
_IN_RESET = "which belongs inside the reset product"

Groups = Mapping[str, Sequence[str]]  # biases that go missing together, by what they are called


def missing_bias(
    judged: Judged, inputs: Inputs, how: How, fit: Fit, share: float, in_parts: bool = False
) -> str:
    """Says without which bias the exact answer leaves at most this `share` of the error.

    With `in_parts`, that may be one gate's part of a bias.
    """
    outputs = {name: result for name, result in fit.got.items() if not is_gradient(name)}
    if sum(or_zero(output).size for output in outputs.values()) < 4:  # any bias might fit by chance
        return ""

    def error(exact: Results) -> float:
        return sum(relative_errors(outputs, exact, outputs).values())

    def left_with(arrays: Arrays) -> float:
        exact = judged.answer.solve(inputs.having(arrays), replace(how, backward=False))
        return error(exact.fit(outputs, fit.precision, draws=0).exact)

    groups = _groups(inputs)
    for changes in [_whole(inputs, groups), *([_parts(inputs, groups)] if in_parts else [])]:
        left = {said: left_with(arrays) for said, arrays in changes}
        best = min(left, key=left.__getitem__, default="")
        if best and left[best] < share * error(fit.exact):
            return f"The result is what it would be without {best}."
    return ""


def _groups(inputs: Inputs) -> Groups:
    """Those of all layers at once, and each alone. Outside torch, a bias may have any name."""
    named = [name for name in inputs.floats if "bias" in name]
    vectors = [n for n, array in inputs.floats.items() if array.ndim == 1 and n not in inputs.slots]
    biases = [name for name in named or vectors if inputs.arrays[name].any()][:_MOST_BIASES]
    families: dict[str, list[str]] = {}
    for name in biases:
        families.setdefault(f"{_OF_LAYER.sub('', name)} in any layer", []).append(name)
    several = {said: names for said, names in {**families, "any bias": biases}.items() if names[1:]}
    return several | {name: [name] for name in biases}


def _whole(inputs: Inputs, groups: Groups) -> Iterator[tuple[str, Arrays]]:
    for said, names in groups.items():
        yield said, {name: np.zeros_like(inputs.arrays[name]) for name in names}


def _parts(inputs: Inputs, groups: Groups) -> Iterator[tuple[str, Arrays]]:
    for said, names in list(groups.items())[:_MOST_IN_PARTS]:
        biases = {name: inputs.arrays[name] for name in names}
        is_torchs = all(re.search("bias_[ih]h", name) for name in names)
        for count, gates in _GATES.items():
            if any(bias.ndim != 1 or len(bias) % count for bias in biases.values()):
                continue
            for place, gate in enumerate(gates):
                part = {
                    n: b * (np.arange(len(b)) * count // len(b) == place) for n, b in biases.items()
                }
                rest = {name: biases[name] - part[name] for name in names}
                what = f"the {gate} gate's part" if is_torchs else f"part {place + 1} of {count}"
                twins = {name: name.replace("bias_hh", "bias_ih") for name in names}
                if gate != "n" or any(
                    n == twin or twin not in inputs.arrays for n, twin in twins.items()
                ):
                    yield f"{what} of {said}", rest
                    continue
                yield f"{what} of {said}, {_IN_RESET}", rest
                moved = {twin: inputs.arrays[twin] + part[name] for name, twin in twins.items()}
                yield f"{what} of {said}, {_IN_RESET} and is added outside it", rest | moved
