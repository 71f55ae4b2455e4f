from dataclasses import replace
from functools import partial

import pytest

from rnnbench import check
from rnnbench.recurrences.built_in import built_in


@pytest.mark.parametrize("with_reference", [True, False])
def test_a_state_as_wide_as_the_only_length_has_no_time_axis(with_reference):
    scan = replace(built_in("linear_scan", 4), seq_lens=[4], regimes={})
    report = check(
        partial(scan.reference), scan if with_reference else replace(scan, reference=None)
    )
    assert report.verdict == "ok", report
    assert ("future-leak" in report.checked) == with_reference
