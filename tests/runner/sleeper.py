"""A project of a few lines, whose time is that of a pause."""

import pandas as pd

from tests.shell import commit, replace_in, rnnbench

# It sleeps, so that the other tests' load can't hide what a commit did.
LAYER = """
import time, torch
PAUSE = 0.004
def run(x, h, w):
    time.sleep(PAUSE)
    h, outputs = h[0], []
    for x_t in x @ w["weight_ih_l0"].T + w["bias_ih_l0"] + w["bias_hh_l0"]:
        outputs.append(h := torch.tanh(x_t + h @ w["weight_hh_l0"].T))
    return torch.stack(outputs), h[None]
"""
TARGET = ("adapter.py:run", "--cell", "rnn_tanh", "--seq-len", "3", "--hidden-size", "4")
OWN = ("--variant", "run", "--device", "cpu", "--existing", "--skip", "other sizes")
TIME = (*OWN, "--metric", "train_time")


def change(project, old, new):
    replace_in(project / "layer.py", old, new)
    return commit(project, f"Write {new}")


def adopt(project):
    (project / "adapter.py").write_text("from layer import run")
    rnnbench("init", *TARGET, cwd=project)


def findings(project):
    rnnbench("report", "--table", "findings", "--csv", ".asv/findings.csv", cwd=project)
    return list(pd.read_csv(project / ".asv/findings.csv", dtype=str).fillna("").itertuples())
