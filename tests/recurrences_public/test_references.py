"""Each built-in reference computes what another project's code does, in every regime."""

from dataclasses import replace

import pytest

from rnnbench import check
from rnnbench.recurrences.built_in import FORMS, built_in
from tests.public_forms import STEPWISE

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("cell", FORMS)
def test_a_reference_agrees_with_public_code(cell):
    recurrence = replace(built_in(cell), seq_lens=[1, 2, 40])
    if cell == "selective_scan":

        def inputs(*sizes):
            return {k: v for k, v in built_in(cell).inputs(*sizes).items() if k != "initial_state"}

        recurrence = replace(recurrence, inputs=inputs, state=None)
    report = check(STEPWISE[cell], recurrence)
    assert report.verdict == "ok", str(report)
    assert {"values", "gradients"} <= set(report.checked)
    assert report.details["regimes"] == dict.fromkeys(recurrence.regimes, "ok")
