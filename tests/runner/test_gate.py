"""What the gate must fail, and what lets it pass again."""

import json
import shlex

import pytest

from tests.runner.sleeper import OWN, TARGET, TIME, adopt, change, findings
from tests.shell import commit, git, replace_in, rnnbench

pytestmark = pytest.mark.builds

GATE = ("compare", "HEAD~1", "HEAD", "--measure")
VERDICTS = ("--device", "cpu", "--existing", "--metric", "drift")
MODEL = """
import torch
class Tagger(torch.nn.GRU):
    def forward(self, x):
        return torch.nn.functional.dropout(super().forward(x)[0], 0.1, self.training)
def example():
    return Tagger(3, 4), torch.randn(5, 2, 3)
"""


@pytest.mark.parametrize("dropping", ["self.training", "True"])
def test_a_model_that_reads_its_input_backwards_fails_and_is_bisected(tmp_path, dropping):
    (model := tmp_path / "model.py").write_text(MODEL.replace("self.training", dropping))
    commit(tmp_path, "Start")
    rnnbench("init", "model.py:example", cwd=tmp_path)
    good = commit(tmp_path, "Track")
    replace_in(model, "0.1", "0.3")
    commit(tmp_path, "Drop more")
    replace_in(model, "forward(x)", "forward(x.flip(0))")
    bad = commit(tmp_path, "Read backwards")
    commit(tmp_path, "Go on")
    gate = ("compare", good, "HEAD", "--measure", *VERDICTS, "--json")
    rows = json.loads(rnnbench(*gate, cwd=tmp_path, status=1).stdout)["comparisons"]
    assert [(row["metric"], row["distance"] > 0.1) for row in rows if row["regression"]] == [
        ("answer", True)
    ]
    (found,) = findings(tmp_path)
    assert (found.kind, found.news) == ("answer changed", "True")
    said = rnnbench(*shlex.split(found.bisect)[1:], cwd=tmp_path).stdout
    assert f"first bad commit is {bad[:8]}" in said


def test_a_model_that_raises_only_in_evaluation_mode_fails_and_is_bisected(tmp_path):
    (model := tmp_path / "model.py").write_text(MODEL)
    commit(tmp_path, "Start")
    rnnbench("init", "model.py:example", cwd=tmp_path)
    good = commit(tmp_path, "Track")
    replace_in(model, "        return", "        assert self.training\n        return")
    bad = commit(tmp_path, "Refuse to serve")
    commit(tmp_path, "Go on")
    said = rnnbench("bisect", good, "HEAD", "--device", "cpu", "--existing", cwd=tmp_path).stdout
    assert f"first bad commit is {bad[:8]}" in said


@pytest.mark.parametrize(
    ("planted", "said"),
    [
        ("(h[None] * (1.01 if len(x) > 64 else 1))", "ok → wrong"),
        ("(h[None] if len(x) > 1 else outputs[1])", "ok → error at other sizes"),
    ],
)
def test_a_fault_at_a_length_that_is_not_timed_fails(project, planted, said):
    adopt(project)
    commit(project, "Track")
    change(project, "h[None]", planted)
    assert said in rnnbench(*GATE, *VERDICTS, "--variant", "run", cwd=project, status=1).stdout
    assert [found.news for found in findings(project)] == ["True"]


def test_a_fault_that_grows_fails_though_the_first_was_accepted(project):
    adopt(project)
    commit(project, "Track")
    gate = (*GATE, *OWN, "--metric", "drift")
    change(project, "+ h @", "+ (1.1 * h - 0.1 * h.detach()) @")
    rnnbench(*gate, "--accept", "known", cwd=project)
    commit(project, "Accept it")
    assert "wrong on BASE too" in rnnbench(*gate, cwd=project).stdout
    change(project, "1.1 * h - 0.1", "1.2 * h - 0.2")
    said = rnnbench(*gate, cwd=project, status=1).stdout
    assert "more than before" in said and "Accepted before" in said
    assert [f.kind for f in findings(project) if f.news == "True"] == ["more wrong"]


def test_an_accepted_slowdown_passes_in_a_clone_of_its_squash_and_a_further_one_fails(project):
    adopt(project)
    commit(project, "Track")
    change(project, "0.004", "0.012")
    rnnbench(*GATE, *TIME, "--accept", "safer", cwd=project)
    git(project, "reset", "--soft", "HEAD~1")
    commit(project, "Be safe")
    git(project.parent, "clone", "-q", "--no-local", project, clone := project.parent / "clone")
    assert "accepted: safer" in rnnbench(*GATE, *TIME, cwd=clone / "benchmarks").stdout
    replace_in(clone / "layer.py", "0.012", "0.017")
    commit(clone, "Slow down")
    assert "Accepted before" in rnnbench(*GATE, *TIME, cwd=clone, status=1).stdout
    replace_in(clone / "benchmarks/rnn.py", "track(", "track(threshold={'*/run/*': 80},")
    commit(clone, "Allow more")
    rnnbench("compare", "HEAD~2", "HEAD", "--measure", "--target", *TARGET, *TIME, cwd=clone)
    assert "True" not in [found.news for found in findings(clone)]
