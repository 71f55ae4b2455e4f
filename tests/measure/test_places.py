"""Which place of a target serves in a commit, and what a series on the wrong device says."""

import sys

import pytest

from rnnbench.measure.plan import Plan
from rnnbench.measure.requests import Locate
from tests.measuring import answer, judged

SERIES = "linear_scan/mine/length-16/float32/cpu"
SCAN = """
import torch
def scan(x, g, initial_state=None):
    h, outputs = 0 if initial_state is None else initial_state, []
    for x_t, g_t in zip(x.unbind(1), g.unbind(1)):
        outputs.append(h := g_t.exp() * h + x_t)
    return torch.stack(outputs, 1), h
"""
ADAPTER = """
def fitting(x, g, initial_state=None):
    from the_kernel import scan
    return scan(x.contiguous() * 1.0, g, initial_state)
def renamed_argument(x, g, initial_state=None):
    from the_kernel import scan
    return scan(x, g, state=initial_state)
def moved(x, g, initial_state=None):
    from the_kernel import newer
def of_a_broken_commit(x, g, initial_state=None):
    from the_kernel import broken
    return broken(x)
"""


@pytest.fixture
def located(tmp_path, monkeypatch):
    kernel = (
        SCAN + "def older(x): pass\ndef other(initial_state): pass\ndef broken(x): return x.absent"
    )
    files = {"the_kernel.py": kernel, "adapter.py": ADAPTER, "todays.py": SCAN}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    lent = dict.fromkeys(["adapter.py", "todays.py"], "")

    def locate(*places, is_past=True):
        found = answer(
            Plan([], {"mine": places}), SERIES, Locate(), tmp_path, lent=lent, is_past=is_past
        )
        return found.targets["mine"][0] if isinstance(found, Plan) else found

    yield locate
    sys.modules.pop("the_kernel", None)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("absent.py:scan", "no file absent.py"),
        ("absent.module:scan", "no module absent.module"),
        ("the_kernel.py:absent", "has no absent"),
        ("the_kernel:older", "takes only x"),
        ("the_kernel:other", "unexpected keyword argument"),
        ("adapter.py:renamed_argument", "unexpected keyword argument 'state'"),
        ("adapter.py:moved", "cannot import name 'newer'"),
        ("todays.py:scan", "does the computing"),
    ],
)
def test_a_place_that_does_not_serve_gives_way_or_does_not_apply(located, place, words):
    assert located(place, "adapter.py:fitting", "the_kernel:scan") == "adapter.py:fitting"
    alone = located(place)
    assert (alone.verdict, alone.cause) == ("unsupported", "no-target") and words in alone.reason
    assert located(place, is_past=False).verdict == "error"


def test_a_fault_inside_the_commits_own_code_is_left_to_its_verdict(located):
    assert located("adapter.py:of_a_broken_commit", "the_kernel:scan").endswith("broken_commit")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("assert x.is_cuda", "needs-gpu"),
        ("raise RuntimeError('x must be a CUDA tensor')", "needs-gpu"),
        ("raise ValueError('Pointer argument cannot be accessed from Triton')", "needs-gpu"),
        ("import absent_cuda", None),
        ("x.cuda_typo", None),
        ("assert x.shape[0] > 9", None),
    ],
)
def test_code_for_a_gpu_alone_is_skipped_on_the_cpu(tmp_path, monkeypatch, line, cause):
    (tmp_path / "cuda.py").write_text(f"def scan(x, g, initial_state=None):\n    {line}")
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = judged(Plan([], {"mine": ["cuda.py:scan"]}), SERIES, tmp_path)
    assert (found["verdict"], found["cause"]) == ("unsupported" if cause else "error", cause)
