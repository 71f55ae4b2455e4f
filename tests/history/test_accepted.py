import tomllib

import pytest

from rnnbench.history.accepted import FILE_NAME, Acceptance, accept, read_accepted
from rnnbench.history.excuses import known_fault
from rnnbench.history.table.lines import State

KNOWN = '{finding = "old", reason = "known"}'


@pytest.mark.parametrize(
    ("before", "earlier"),
    [
        ("", 0),
        ("# ours\naccept = []\n", 0),
        (f"# ours\naccept = [{KNOWN}]", 1),
        ('\ufeff# ours\r\n[[accept]]\r\nfinding = "old"\r\nreason = "known"', 1),
    ],
)
def test_accepting_leaves_valid_toml_with_all_that_was_there(
    tmp_path, monkeypatch, before, earlier
):
    monkeypatch.chdir(tmp_path)
    reason = "".join(map(chr, range(160))) + "é😀\\e"
    (tmp_path / FILE_NAME).write_bytes(before.encode())
    for series in "ab":
        accept(tmp_path, [Acceptance(reason, series, verdict="wrong")], "slower\n[[accept]]")
    after = (tmp_path / FILE_NAME).read_text()
    reasons = ["known"] * earlier + [reason] * 2
    assert [entry.reason for entry in read_accepted(tmp_path)] == reasons
    assert [entry["reason"] for entry in tomllib.loads(after)["accept"]] == reasons
    assert ("# ours" in after) == bool(before)


@pytest.mark.parametrize(
    ("stored", "named", "same"),
    [
        ("forward-mismatch", "ignored-state", True),
        ("missing-gradient", "ignored-cotangent", True),
        ("state-handoff", "forward-mismatch", True),
        ("backward-mismatch", "detached-state", False),
    ],
)
def test_a_better_name_for_a_fault_is_no_new_fault(stored, named, same):
    accepted = [Acceptance("known", series="*", verdict="wrong", cause=stored)]
    assert bool(known_fault(accepted, "gru/mine", "2.13.0", State("wrong", named))) == same
    assert State("wrong", stored).is_like(State("wrong", named)) == same
