import json

from rnnbench import load_results
from tests.shell import asv, commit, copy_of_project, replace_in, rnnbench

ONE = ("--bench", "lstm/(fused|loop)/tiny")


def test_plain_asv_builds_and_measures_each_commit(tmp_path):
    clone = tmp_path / "clone"
    copy_of_project(clone)
    first = commit(clone, "Change nothing")
    replace_in(clone / "rnnbench/variants/equations.py", "* state[1] +", "* state[1].detach() +")
    second = commit(clone, "Detach c")
    asv("machine", "--yes", cwd=clone)
    asv("run", "HEAD~2..HEAD", *ONE, cwd=clone)
    rows = load_results(clone / ".asv/results").query("device == 'cpu'")
    assert len(rows) == 24 and set(rows["status"]) == {"ok"} and set(rows["source"]) == {"commit"}
    causes = rows[rows["variant"] == "loop"].groupby("commit")["cause"].first().dropna().to_dict()
    assert causes == {second: "detached-state"}
    lines = next(clone.glob(".asv/results/*/*.jsonl")).read_text().splitlines()
    assert {"torch", "cuda", "cudnn", "onednn", "cpu", "threads", "matmul_tf32"} <= json.loads(
        lines[1]
    ).keys()

    assert "rnn.track_drift" in asv("compare", first, second, cwd=clone).stdout
    assert "detached-state" in rnnbench("compare", "HEAD~1", "HEAD", cwd=clone, status=1).stdout
    done = asv("continuous", first, second, "--bench", "drift.*lstm/loop/tiny", cwd=clone, status=1)
    assert "CHANGED SIGNIFICANTLY" in done.stdout
    assert len(load_results(clone / ".asv/results").query("device == 'cpu'")) == 24

    (clone / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    )
    broken = commit(clone, "Break the build")
    asv("run", *ONE, cwd=clone, status=1)  # asv finds no commit with which to list the benchmarks
    asv("publish", cwd=clone)
    assert list(clone.glob(".asv/html/graphs/summary/rnn.track_train_time.json"))
    assert broken not in set(load_results(clone / ".asv/results").query("status == 'ok'")["commit"])
