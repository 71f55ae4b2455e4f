import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from rnnbench.benchmarks.suites import series_ids

from rnnbench import load_results
from rnnbench.cli import main, measuring
from rnnbench.measure.targets import VARIANT_NAMES
from rnnbench.recurrences.built_in import FORMS
from rnnbench.runner import rounds, server
from rnnbench.runner.builds import installer, torches
from rnnbench.runner.builds.torches import installed_torch
from rnnbench.runner.run import Outcome
from tests.shell import BIN, commit, copy_of_project, rnnbench, run

ONE = ("--cell", "gru", "--workload", "tiny", "--metric", "drift", "--skip", "other sizes")
TARGETS = """
import ctypes, os, time
from torch.nn import GRU
def raises(x, state, weights): raise RuntimeError("no luck")
def crashes(x, state, weights): ctypes.string_at(0)
def hangs(x, state, weights):
    open(os.path.dirname(__file__) + "/.asv/pids", "w").write(f"{os.getpid()} {os.getppid()}")
    time.sleep(600)
"""


def project(folder, *names):
    (folder / "mine.py").write_text(TARGETS)
    (folder / "asv.conf.json").write_text('// ours\n{"version": 1, "results_dir": ".asv/results",}')
    (folder / "benchmarks").mkdir()
    variants = {name: ("gru", f"mine.py:{name}") for name in names}
    (folder / "benchmarks/rnn.py").write_text(
        f"import rnnbench\nB = rnnbench.track({variants}, workloads=['tiny'])"
    )


def test_a_variant_that_raises_crashes_or_hangs_is_a_row(tmp_path):
    project(tmp_path, "crashes", "raises", "hangs")
    rnnbench("run", "--timeout", "5", "--device", "cpu", cwd=tmp_path, status=3)
    rows = load_results(tmp_path / ".asv/results")
    assert len(rows) == 24 and set(rows["source"]) == {"none"} and rows["torch"].nunique() == 1
    for variant, words in (
        ("raises", "no luck"),
        ("crashes", "SIGSEGV"),
        ("hangs", "timed out after 5 s"),
    ):
        own = rows[rows["variant"] == variant]
        assert set(own["status"]) == {"failed"} and own["reason"].str.contains(words).all()
    assert set(rows[rows["variant"] == "fused"]["verdict"]) == {"ok"}


def alive(pid):
    state = run("ps", "-o", "stat=", "-p", pid, status=None).stdout.strip()
    return state != "" and not state.startswith("Z")


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    "sent",
    [
        signal.SIGINT,
        *(
            pytest.param(sent, marks=pytest.mark.builds)
            for sent in (signal.SIGTERM, signal.SIGKILL)
        ),
    ],
)
def test_an_interrupt_keeps_what_was_measured_and_leaves_no_process(tmp_path, sent):
    project(tmp_path, "GRU", "hangs")
    pids = tmp_path / ".asv/pids"
    with subprocess.Popen(
        [BIN / "rnnbench", "run", "--device", "cpu"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # Tests that were started in the background inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: pids.exists() and pids.read_text())
        process.send_signal(sent)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(alive, pids.read_text().split())))
    rows = load_results(tmp_path / ".asv/results")
    assert len(rows) == 12 and set(rows["status"]) == {"ok"}
    assert {path.suffix for path in (tmp_path / ".asv/results").glob("*/*")} == {".json", ".jsonl"}


@pytest.mark.builds
def test_only_a_clean_tree_passes_for_its_commit(tmp_path):
    folder = tmp_path / "my répo"
    folder.mkdir()
    (folder / "mine.py").write_text(TARGETS, encoding="utf-8-sig", newline="\r\n")
    head = commit(folder, "Start")
    rnnbench("run", "--target", "mine.py:GRU", *ONE, "--results", "out", cwd=folder)
    rnnbench("run", "--variant", "loop", *ONE, "--results", "out", cwd=folder)
    (folder / "mine.py").write_text(TARGETS + "# edited")
    rnnbench("run", "--target", "mine.py:GRU", *ONE, "--results", "out", cwd=folder)
    rows = load_results(folder / "out")
    commits = rows.groupby("source")["commit"].first().to_dict()
    assert commits["commit"] == head and len({commits["dirty"], commits["none"], head}) == 3
    assert set(rows["verdict"]) == {"ok"}


def test_a_device_that_was_asked_for_and_is_absent_is_a_skip(tmp_path):
    rnnbench("run", *ONE, "--device", "cuda:63", cwd=tmp_path, status=3)
    rows = load_results(tmp_path / ".asv/results")
    assert len(rows) == 4 and set(rows["status"]) == {"skipped"} and rows["reason"].notna().all()


@pytest.mark.builds
def test_the_wheel_has_one_name_and_runs_anywhere(tmp_path):
    source, empty = tmp_path / "source", tmp_path / "empty"
    copy_of_project(source)
    empty.mkdir()
    run(BIN / "uv", "build", "--wheel", "--python", sys.executable, "-o", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"rnnbench"}
    for command in (["run", *ONE], ["report", "--example", "--html", "page.html"]):
        run(
            sys.executable, "-m", "rnnbench", *command, cwd=empty, PYTHONPATH=str(tmp_path / "site")
        )
    assert len(load_results(empty / ".asv/results")) == 4 and (empty / "page.html").exists()


@pytest.mark.builds
def test_a_version_that_does_not_exist_is_reported_and_the_others_run(tmp_path):
    torch = installed_torch()
    done = rnnbench("run", "--torch", "0.0.9", "--torch", torch, *ONE, cwd=tmp_path)
    assert "can't install torch 0.0.9" in done.stderr
    assert load_results(tmp_path / ".asv/results")["torch"].str.startswith(torch).all()
    rnnbench("run", "--torch", "0.0.9", *ONE, cwd=tmp_path, status=2)


def test_old_versions_get_a_python_and_a_numpy_that_suit():
    assert [
        torches.pythons_by_preference(t, "3.13", installer.PYTHONS)[0]
        for t in ("1.13.1", "2.4.1", "2.13.0")
    ] == [
        "3.11",
        "3.12",
        "3.13",
    ]
    assert [torches.numpy_for(t) for t in ("2.2.2", "2.10.0+cpu")] == ["numpy<2", "numpy"]


def listed(capsys, *arguments):
    assert main(["run", "--dry-run", "--device", "cpu", *arguments]) == 0
    return [line.split()[0] for line in capsys.readouterr().out.splitlines()]


def test_shards_cover_a_suite_exactly_once(capsys):
    parts = [listed(capsys, "--suite", "full", "--shard", f"{n}/3") for n in (1, 2, 3)]
    assert all(parts) and sorted(s for part in parts for s in part) == sorted(
        listed(capsys, "--suite", "full")
    )


def test_the_suites_grow_and_have_every_variant(capsys):
    quick, standard, full = (set(series_ids(name)) for name in ("quick", "standard", "full"))
    assert quick < standard < full
    every = {series.split("/")[1] for series in (*full, *series_ids("frameworks"))}
    assert every == set(VARIANT_NAMES)
    forms = {(cell, form) for cell in FORMS for form in FORMS[cell]}
    assert forms <= {tuple(series.split("/")[:2]) for series in standard}
    assert 6 * len(listed(capsys)) >= 200


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --cell elman", "choose from rnn_tanh"),
        ("run --variant fast", "choose from fused"),
        ("run --device gpu", "choose from cpu, cuda"),
        ("run --variant clamp", "add --suite standard"),
        ("run --cell gru --variant clamp", "nothing matches"),
        ("run --target none.py:f --cell gru", "no file none.py"),
        ("run --torch new", "no torch version"),
        ("run --machine ../up", "machine name"),
        ("report missing", "rnnbench run"),
        ("report .", "no results"),
        ("dashboard missing", "--example"),
    ],
)
def test_a_slip_gets_one_line(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not list(Path().iterdir())


def test_a_disturbed_time_gets_more_rounds_and_a_note():
    def after(times, yardsticks):
        return rounds.summarised(
            {"rounds": [[t * 1e-3] for t in times], "yardsticks": yardsticks}, 1.0
        )

    steady, disturbed = (
        after([1.0, 1.01, 1.5, 1.02, 1.0], [1.0] * 5),
        after([1.0, *[1.6] * 4], [1.0, *[1.6] * 4]),
    )
    assert rounds.is_settled(steady, 1.0) and "note" not in steady and steady["value"] == 1e-3
    assert not rounds.is_settled(disturbed, 1.0) and "noisy" in disturbed["note"]


@pytest.mark.builds
def test_a_run_that_times_out_loses_nothing_and_invents_no_gpu(tmp_path):
    (tmp_path / "mine.py").write_text(TARGETS)
    commit(tmp_path, "Start")
    command = ("run", "--target", "mine.py:GRU", *ONE, "--metric", "inference_time")
    rnnbench(*command, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    before = load_results(tmp_path / ".asv/results")
    assert dict(zip(before["metric"], before["version"])) == {"drift": "1", "inference_time": "2"}
    hasty = (*command, "--timeout", "0.001")
    said = rnnbench(*hasty, cwd=tmp_path, status=3, CUDA_VISIBLE_DEVICES="").stdout
    after = load_results(tmp_path / ".asv/results")
    assert "Kept 4 earlier values" in said and list(after["value"]) == list(before["value"])
    assert after["failed_attempt"].str.contains("timed out").all()
    assert "later attempt failed" in rnnbench("report", cwd=tmp_path).stdout
    assert after["asked"].str.contains("--target mine.py:GRU --cell gru").all()


def test_measuring_works_without_forking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        method = server.launch_method()
    monkeypatch.setattr(server, "launch_method", lambda: method)
    assert method == "spawn" and main(["run", *ONE, "--variant", "loop", "--device", "cpu"]) == 0
    assert list(load_results(".asv/results")["verdict"]) == ["ok"]


def test_the_torch_at_hand_needs_no_index(tmp_path):
    torch = installed_torch()
    rnnbench("run", "--torch", torch, *ONE, cwd=tmp_path, UV_OFFLINE="1", UV_NO_CACHE="1")
    assert len(load_results(tmp_path / ".asv/results")) == 4 and not list(tmp_path.glob(".asv/env"))


DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return !*getenv("CUDA_VISIBLE_DEVICES"); }
int cuDeviceGet(int *gpu, int index) { *gpu = atoi(getenv("CUDA_VISIBLE_DEVICES")); return 0; }
int cuDeviceGetName(char *name, int size, int gpu) { return !strcpy(name, gpu ? "B 2" : "A 1"); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="the imitated driver needs a C compiler")
def test_the_driver_names_the_visible_gpu(tmp_path):
    (tmp_path / "driver.c").write_text(DRIVER)
    run("cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=tmp_path)
    for visible, ending in (("0", "core-a-1"), ("1", "core-b-2"), ("", "core")):
        said = rnnbench("machine", LD_LIBRARY_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES=visible)
        assert said.stdout.strip().endswith(ending)


def test_a_shard_leaves_it_to_torch_whether_there_is_a_gpu(monkeypatch, tmp_path):
    planned = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        measuring, "run_working_tree", lambda plan, *_: planned.extend(plan.series) or Outcome()
    )
    for shard in ("1/2", "2/2"):
        main(["run", "--shard", shard])
    assert sorted(planned) == sorted(series_ids("quick"))
