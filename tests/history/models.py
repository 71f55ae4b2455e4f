"""Made-up results of a whole model, and what needs attention among them."""

import numpy as np

from rnnbench import load_results
from rnnbench.history.accepted import read_accepted
from rnnbench.history.findings.find import find_findings
from rnnbench.store.sketches import as_text
from tests.histories import beside, entry

GOOD = {"seconds": 1.0, "memory": 1e5, "grad_error": 1e-7, "answer": 0.0}


def measured(state, number, baseline=None, noise=1.0):
    """An entry of a model with no reference, whose time is paired with commit 0's."""

    def sketch(value):
        numbers = as_text(np.array([1.0, value, 0, 0, 0, 0]))
        return {"numbers": numbers, "layout": "", "size": 1.0, "rounding": 1e-6}

    given = {name: value for name, value in state.items() if name != "answer"}
    if number:
        given["relative"] = beside(0, state["seconds"] * noise, commit=baseline)
    found = entry(at=number, target="model.py:example", **given)
    if "value" in found["metrics"]["drift"]:
        answer = dict.fromkeys(("weights", "inputs", "buffers", "gradients"), sketch(0))
        answer |= {"outputs": sketch(state["answer"]), "has_reference": False, "evaluating": False}
        answer["names"] = ["", ""]
        found["metrics"]["drift"]["answer"] = answer
    return found


def attention(folder):
    rows = load_results(folder)
    return [f for f in find_findings(folder, rows, read_accepted(folder)) if f.needs_attention]
