"""Baselines that hide nothing, and bisecting releases, on a project of a few lines."""

import json
import shlex
import shutil
import sys

import pytest

from rnnbench import load_results
from rnnbench.runner.builds import installer
from tests.runner.sleeper import OWN, TARGET, TIME, adopt, change, findings
from tests.shell import commit, git, replace_in, rnnbench
from tests.wheels import wheel

pytestmark = pytest.mark.builds


def release(links, version, pause, needs=()):
    files = {"gates.py": f"import time\ndef wait(): time.sleep({pause})"}
    return wheel(links, "gates", version, needs, files=files)


def use_gates(project):
    replace_in(project / "layer.py", "time.sleep(PAUSE)", "import gates; gates.wait()")


@pytest.mark.parametrize("listed", [False, True])
def test_a_renamed_kernel_is_not_lent_and_its_slowdown_is_found(project, listed):
    start, old = git(project, "rev-parse", "HEAD"), commit(project, "Change nothing")
    git(project, "mv", "layer.py", "kernel.py")
    commit(project, "Rename")
    rnnbench("init", "kernel.py:run", *["layer.py:run"] * listed, *TARGET[1:], cwd=project)
    commit(project, "Track")
    rnnbench("run", f"{start}..HEAD", *TIME, cwd=project)
    replace_in(project / "kernel.py", "0.004", "0.024")
    slow = commit(project, "Slow down")
    rnnbench("run", *TIME, cwd=project)
    rows = load_results(project / ".asv/results").set_index("commit")
    assert rows["verdict"][old] == ("ok" if listed else "unsupported")
    (found,) = findings(project)
    assert (found.kind, found.start) == ("slower", slow) and float(found.ratio) > 4


def test_a_baseline_serves_for_torchs_layer_alone(project):
    adopt(project)
    for subject in ("Track", "Change nothing"):
        head = commit(project, subject)
        fused = ("--variant", "fused", "--device", "cpu", "--metric", "train_time", "--existing")
        said = rnnbench("run", *fused, cwd=project).stderr
    rows = load_results(project / ".asv/results").set_index("commit")
    assert rows["relative"][head] > 0 and "can't serve" not in said


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    """Puts a release of a package that the project uses among those at hand."""

    def install(version, pause):
        shutil.rmtree(site := tmp_path / "site", ignore_errors=True)
        own = release(tmp_path / version, version, pause)
        installer.uv("pip", "install", "--python", sys.executable, "--target", site, own)
        monkeypatch.setenv("PYTHONPATH", str(site))

    use_gates(project)
    adopt(project)
    commit(project, "Track")
    install("1.0", 0.004)
    return install


@pytest.mark.parametrize("commits", [True, False])
def test_a_slower_package_at_hand_is_found_and_named(project, install, commits):
    rnnbench("run", *TIME, cwd=project)
    install("2.0", 0.028)
    for _ in range(2 if commits else 1):
        if commits:
            commit(project, "Change nothing")
        rnnbench("run", *TIME, cwd=project)
    assert len(load_results(project / ".asv/results")) == (3 if commits else 2)
    (found,) = findings(project)
    assert (found.kind, found.changed, found.news) == ("slower", "gates", "True")
    assert 4 < float(found.ratio) < 9 and "gates 1.0 → 2.0" in found.title
    if not commits:  # and an upgrade that breaks it is no failed attempt beside a green result
        install("3.0", "'long'")
        rnnbench("run", *TIME, cwd=project, status=3)
        assert "started failing" in [found.kind for found in findings(project)]


@pytest.mark.parametrize("of_the_past", [("--again",), ("--metric", "memory")])
def test_measuring_the_baseline_after_an_upgrade_hides_nothing(project, install, of_the_past):
    baseline = git(project, "rev-parse", "HEAD")
    for _ in range(2):
        rnnbench("run", *TIME, cwd=project)
        last = commit(project, "Change nothing")
    install("2.0", 0.028)
    rnnbench("run", baseline, *TIME, *of_the_past, cwd=project)
    rnnbench("run", *TIME, cwd=project)
    rows = load_results(project / ".asv/results")
    assert rows["commit"].nunique() == 3  # the baseline's new values are its own, and no new run
    assert ("memory" in set(rows["metric"])) == ("memory" in of_the_past)
    (found,) = (own for own in findings(project) if own.news == "True")
    assert (found.kind, found.start, found.changed) == ("slower", last, "gates")


def test_the_gate_sees_a_commit_that_changes_only_the_lock(project, tmp_path):
    release(project / "links", "1.0", 0.004)
    release(project / "links", "2.0", 0.02)
    (project / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'
        'dependencies = ["gates"]\n[tool.uv.sources]\ngates = { index = "ours" }\n'
        '[[tool.uv.index]]\nname = "ours"\nurl = "./links"\nformat = "flat"\nexplicit = true'
    )
    use_gates(project)
    adopt(project)
    for version in ("1.0", "2.0"):
        pinned = ("--upgrade-package", f"gates=={version}")
        installer.uv("lock", "--python", sys.executable, *pinned, cwd=project)
        commit(project, f"Lock gates {version}")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--metric", "train_time")
    assert "slower" in rnnbench(*gate, cwd=project, status=1).stdout
    assert "gates 1.0 → 2.0" in findings(project)[0].title


def test_jobs_on_changing_machines_share_one_baseline_and_place_a_step(project):
    adopt(project)
    commit(project, "Track")
    for number, machine in enumerate("abca"):
        head = change(project, "0.004", "0.012") if number == 3 else commit(project, "Nothing")
        rnnbench("run", *TIME, "--machine", machine, cwd=project)
    assert load_results(project / ".asv/results")["baseline"].nunique() == 1
    (found,) = findings(project)
    assert (found.start, float(found.unmeasured)) == (head, 0)


@pytest.mark.parametrize("fixed", [False, True])
def test_bisect_names_a_release_and_steps_around_one_that_does_not_install(
    project, tmp_path, fixed
):
    for number in range(7):
        is_slow = (number >= 5) != fixed
        needs = ["absent"] if number == 3 else []
        release(tmp_path / "links", f"1.{number}.0", 0.02 if is_slow else 0.004, needs)
    use_gates(project)
    shutil.rmtree(project / ".git")
    chosen = ("--target", "layer.py:run", *TARGET[1:], "--metric", "train_time", "--json")
    command = ("bisect", "gates=1.0.0", "gates=1.6.0", *chosen, *["--fixed"] * fixed)
    offline = {"UV_FIND_LINKS": str(tmp_path / "links"), "UV_OFFLINE": "1"}
    done = rnnbench(*command, "--threshold", "50", cwd=project, **offline)
    assert json.loads(done.stdout)["version"] == "1.5.0" and "commit" not in json.loads(done.stdout)
    assert "5 releases" in done.stderr and "gates=1.3.0 can't be measured" in done.stderr
    (found,) = findings(project)
    assert (found.axis, found.start, found.bisect) == ("gates", "1.5.0", "")


def test_bisect_names_the_commit_that_mended_it(project):
    broken = change(project, "+ h @", "+ h.detach() @")
    commit(project, "Change nothing")
    mended = change(project, "h.detach()", "h")
    commit(project, "Change nothing")
    adopt(project)
    chosen = (*OWN, "--metric", "drift", "--fixed")
    said = json.loads(rnnbench("bisect", broken, "HEAD", *chosen, "--json", cwd=project).stdout)
    assert (said["commit"], said["cause"]) == (mended, "detached-state")
    assert "no worse" in rnnbench("bisect", mended, "HEAD", *chosen, cwd=project, status=2).stderr


def test_a_findings_bisection_follows_a_target_that_moved(project):
    rnnbench("init", "layer.py:run", *TARGET[1:], cwd=project)
    good, errors = commit(project, "Track"), (*OWN, "--metric", "drift")
    rnnbench("run", *errors, cwd=project)
    git(project, "mv", "layer.py", "kernel.py")
    replace_in(project / "benchmarks/rnn.py", "layer.py", "kernel.py")
    commit(project, "Move")
    replace_in(project / "kernel.py", "+ h @", "+ h.detach() @")
    bad = commit(project, "Detach")
    rnnbench("run", *errors, cwd=project)
    for command in (shlex.split(findings(project)[0].bisect)[1:], ["bisect", good, bad, *errors]):
        assert f"first bad commit is {bad[:8]}" in rnnbench(*command, cwd=project).stdout


def test_two_versions_of_one_run_take_a_second_pass(project, tmp_path):
    for version, pause in (("1.0", 0.01), ("2.0", 0.013)):
        release(tmp_path / "links", version, pause)
    use_gates(project)
    adopt(project)
    offline = {"UV_FIND_LINKS": str(tmp_path / "links"), "UV_OFFLINE": "1"}
    rnnbench("run", *TIME, "--with", "gates==1.0", "--with", "gates==2.0", cwd=project, **offline)
    assert load_results(project / ".asv/results")["passes"].max() > 1
    assert [(f.kind, f.start, f.news) for f in findings(project)] == [("slower", "2.0", "True")]


def test_added_packages_get_bytecode_where_python_may_write_none(project, tmp_path):
    release(tmp_path / "links", "1.0", 0)
    use_gates(project)
    adopt(project)
    offline = {"UV_FIND_LINKS": str(tmp_path / "links"), "UV_OFFLINE": "1"}
    asked = ("run", *OWN, "--metric", "drift", "--with", "gates==1.0")
    rnnbench(*asked, cwd=project, PYTHONDONTWRITEBYTECODE="1", **offline)
    assert list((project / ".asv/env/packages").rglob("*.pyc"))
