"""Workers that are slow to compile, can't run together, or are interrupted while they start."""

import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from rnnbench import load_results, track
from rnnbench.cli import main
from rnnbench.runner import progress
from rnnbench.store.save import read_record
from scripts import record_gpu
from tests.histories import entry, store
from tests.runner.sleeper import LAYER, TARGET, TIME
from tests.runner.test_run import wait_until
from tests.shell import BIN, commit, replace_in, rnnbench, run

# Like a GPU in exclusive mode, it serves one process at a time.
EXCLUSIVE = """
import fcntl
held = open({lock!r}, "w")
fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
DYING = """
import os, traceback
if any(frame.name == "_turn" for frame in traceback.extract_stack()):
    print(end="x", file=open({log!r}, "a"), flush=True)
    if os.path.getsize({log!r}) > 2:
        os._exit(9)
"""
COMPILING = """
import time, torch
def slow_backend(graph, inputs):
    time.sleep(7)
    return graph.forward
ready = torch.compile(lambda x: x + 1, backend=slow_backend)(torch.ones(1))
GRU = torch.nn.GRU
"""


@pytest.mark.builds
def test_builds_that_cannot_run_together_take_turns_by_process(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "adapter.py").write_text(LAYER + EXCLUSIVE.format(lock=str(tmp_path / "gpu")))
    commit(project, "Start")
    replace_in(project / "adapter.py", "0.004", "0.012")
    commit(project, "Slow down")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--target", *TARGET, *TIME)
    done = rnnbench(*gate, cwd=project, status=1)
    assert "slower" in done.stdout and "inf" not in done.stdout.replace("inference", "")
    assert "one process at a time" in done.stderr


@pytest.mark.builds
def test_a_side_that_dies_in_a_later_turn_passes_no_gate(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "adapter.py").write_text(LAYER + DYING.format(log=str(tmp_path / "turns")))
    commit(project, "Start")
    gate = ("compare", "HEAD", "HEAD", "--measure", "--target", *TARGET, *TIME)
    assert "died or hung" in rnnbench(*gate, cwd=project, status=3).stdout


@pytest.mark.builds
def test_compiling_does_not_count_against_the_timeout(tmp_path):
    (tmp_path / "mine.py").write_text(COMPILING)
    chosen = ("--cell", "gru", "--workload", "tiny", "--variant", "GRU", "--metric", "drift")
    rnnbench("run", "--target", "mine.py:GRU", *chosen, "--timeout", "6", cwd=tmp_path)
    assert list(load_results(tmp_path / ".asv/results")["verdict"]) == ["ok"]


@pytest.mark.builds
def test_code_for_a_gpu_alone_fails_no_gate_and_passes_none_by_itself(tmp_path):
    (tmp_path / "layer.py").write_text(LAYER + "def fast(x, h, w):\n    assert x.is_cuda")
    (tmp_path / "asv.conf.json").write_text('{"version": 1, "results_dir": ".asv/results"}')
    (tmp_path / "benchmarks").mkdir()
    variants = {name: ("rnn_tanh", f"layer.py:{name}") for name in ("run", "fast")}
    tracking = f"import rnnbench\nB = rnnbench.track({variants}, workloads=['tiny'])"
    (tmp_path / "benchmarks/rnn.py").write_text(tracking)
    commit(tmp_path, "Start")
    gate = ("compare", "HEAD", "HEAD", "--measure", "--existing", "--metric", "drift")
    assert "runs only on a GPU" in rnnbench(*gate, "--device", "cpu", cwd=tmp_path).stdout
    rnnbench(*gate, "--device", "cpu", "--variant", "fast", cwd=tmp_path, status=3)


@pytest.fixture
def scratch():
    """With a path that is short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.mark.parametrize("after", [0.0, 0.03, 0.5])
def test_ctrl_c_while_a_server_starts_ends_the_run_and_leaves_nothing(tmp_path, scratch, after):
    with subprocess.Popen(
        [BIN / "rnnbench", "run", "--workload", "tiny", "--cell", "gru"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(scratch.glob("asv-*")):
            time.sleep(0.005)
        time.sleep(after)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    wait_until(lambda: not [*scratch.glob("asv-*"), *scratch.glob("rnnbench-*")])


def test_half_a_measurement_never_replaces_a_whole_one(tmp_path):
    store(tmp_path, 0, [entry(seconds=1.0)])
    (half := entry(seconds=2.0, drift=3.0))["metrics"]["train_time"]["unfinished"] = True
    store(tmp_path, 0, [half], finished=False)
    assert list(load_results(tmp_path)["value"]) == [1.0, 3.0]


@pytest.mark.builds
def test_what_failed_or_was_cut_short_is_measured_again_and_the_rest_on_request(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "adapter.py").write_text(f"open({str(tmp_path / 'needed')!r}){LAYER}")
    commit(project, "Start")
    command = ("run", "HEAD", "--target", *TARGET, *TIME)
    assert "nothing" in rnnbench(*command, cwd=project, status=3).stderr
    (tmp_path / "needed").touch()
    assert "1 ok" in rnnbench(*command, cwd=project).stdout
    assert "measured already" in rnnbench(*command, cwd=project).stdout
    assert "1 ok" in rnnbench(*command, "--again", cwd=project).stdout
    for skipped in (["--skip", "strides"], []):  # each asks another question than the last
        assert "1 ok" in rnnbench(*command, *skipped, cwd=project).stdout
    assert "1 ok" in rnnbench(*command, cwd=project, RNNBENCH_THREADS="2").stdout
    assert "measured already" in rnnbench(*command, cwd=project).stdout  # two replaced nothing
    (path,) = (p for p in project.glob(".asv/results/*/*.jsonl") if "threads" not in p.name)
    record = read_record(path)
    record.entries[0]["metrics"]["train_time"]["unfinished"] = True
    path.write_text(record.dumps())
    assert "1 ok" in rnnbench(*command, cwd=project).stdout
    (project / "other.py").write_text(f"{LAYER}\ndef run(x, h, w): assert x.is_cuda")
    commit(project, "Add other code of that name")
    assert "1 ok" in rnnbench(*command, cwd=project).stdout
    for said in ("needs-gpu", "measured already"):
        other = ("run", "HEAD", "--target", "other.py:run", *TARGET[1:], *TIME, "--results", "out")
        assert said in rnnbench(*other, cwd=project, status=3).stdout
    assert "needs-gpu" in rnnbench(*other[:-2], cwd=project, status=3).stdout


def test_a_length_that_the_recurrence_lacks_is_refused_before_anything_is_built(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "mine.py").write_text(
        "import rnnbench\nscan = rnnbench.Recurrence(dict, seq_lens=[64])\nkernel = print"
    )
    commit(tmp_path, "Start")
    monkeypatch.chdir(tmp_path)
    assert main(["run", "HEAD", "--target", "mine.py:kernel", "--cell", "mine.py:scan"]) == 2
    assert "lack 256; measure one of 64" in capsys.readouterr().err
    assert not (tmp_path / ".asv").exists()


def test_a_users_variant_named_as_a_built_in_one_is_not_taken_for_it():
    benchmarks = track({"scan": ("gla", "kernel.py:scan")})
    assert not hasattr(benchmarks, "track_compile_time")
    assert hasattr(track({"mine": ("gru", "compiled")}), "track_compile_time")


def test_a_log_gets_a_plain_line_only_now_and_then(monkeypatch, capsys):
    now = iter(range(0, 10**4, 1))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(now)}))
    assert list(progress.progress(range(100), "judging")) == list(range(100))
    assert capsys.readouterr().err == "judging: 60 of 100\n"


def test_recording_on_a_gpu_starts_with_what_was_never_seen_and_fits_its_time(tmp_path):
    parts = record_gpu.parts(tmp_path, gpu=True)
    assert list(parts)[:2] == ["relu", "dropout"]
    assert sum(part.seconds for part in parts.values()) <= record_gpu.WHOLE_SECONDS < 20 * 60
    for part in (own for own in parts.values() if "run" in own.arguments):
        assert main([*part.arguments[2:], "--dry-run"]) == 0


FAULTS_IN_TURNS = """
import resource, numpy
from rnnbench.measure.timing import keep_freed_memory
def faults():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [numpy.ones(2**18) for _ in range(40)]
        del blocks
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(faults(), keep_freed_memory() or faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc's habit")
def test_in_turns_no_step_faults_its_memory_in_anew():
    without, kept = map(int, run(sys.executable, "-c", FAULTS_IN_TURNS).stdout.split())
    assert 20 * kept < without
