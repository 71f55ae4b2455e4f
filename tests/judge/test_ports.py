"""The faults that ports have, in live code and in saved answers."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from rnnbench import Case, Recurrence, check, compare_models
from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import format_of
from rnnbench.cli import main

LENGTHS = [4, 6, 2]
SIZES = {"seq_len": 6, "batch": 3, "input_size": 4, "hidden_size": 5}
FLAGS = [f"--{name.replace('_', '-')}={size}" for name, size in SIZES.items()]


def ported(x, h0, w, slip="", layers=2):
    """A bidirectional GRU over padded rows, which leaves values in the padded steps."""
    finals = []
    for layer in range(layers):
        halves = []
        for side, end in enumerate((f"_l{layer}", f"_l{layer}_reverse")):
            w_i, w_h, b_i, b_h = (
                w[f"{kind}_{to}{end}"] for kind in ("weight", "bias") for to in ("ih", "hh")
            )
            inside = b_h * (torch.arange(15) >= 10)
            b_h = b_h - inside if slip in ("no inner bias", "inner bias outside") else b_h
            b_i = b_i + inside if slip == "inner bias outside" else b_i
            h, outputs = h0[2 * layer + side], []
            for t in reversed(range(6)) if side else range(6):
                outputs.append(new := torch.gru_cell(x[t], h, w_i, w_h, b_i, b_h))
                leaks = slip == ("backward in padding" if side else "forward in padding")
                h = new if leaks else torch.where(t < torch.tensor(LENGTHS)[:, None], new, h)
            halves.append(half := torch.stack(outputs[::-1] if side else outputs))
            for row, length in enumerate(LENGTHS) if side and slip == "reversed" else ():
                half[:length, row] = half[:length, row].flip(0)
            finals.append(h)
        x = torch.cat(halves, 2)
    return {"output": x, "h_n": torch.stack(finals)}


def answer(folder, slip):
    case, saved = str(folder / "case.npz"), str(folder / "answer.npz")
    given = {n: torch.tensor(a) for n, a in np.load(case).items() if n != "case"}
    leaves = {n: t.requires_grad_() for n, t in given.items() if not n.startswith("grad")}
    outputs = ported(given["x"], given["h0"], given, slip)
    torch.autograd.backward([*outputs.values()], [given[f"grad_{name}"] for name in outputs])
    gradients = {f"grad_{name}": leaf.grad for name, leaf in leaves.items()}
    np.savez(saved, **{name: own.detach().numpy() for name, own in (outputs | gradients).items()})
    return main(["check", saved, "--case", case])


@pytest.fixture
def folder(tmp_path):
    options = ["--cell=gru", "--bidirectional", "--num-layers=2", "--lengths=4,6,2"]
    assert main(["export-case", str(tmp_path / "case.npz"), *options, *FLAGS]) == 0
    return tmp_path


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ("", ": ok,"),
        ("no inner bias", "(missing-bias)"),
        ("inner bias outside", "added outside"),
        ("reversed", "(reversed-output)"),
        ("forward in padding", "runs on through the padding"),
        ("backward in padding", "starts in the padding"),
    ],
)
def test_a_saved_answer_gets_its_cause_and_its_padded_steps_are_free(folder, capsys, slip, said):
    assert answer(folder, slip) == bool(slip)
    assert said in " ".join(capsys.readouterr().out.split())


def test_a_file_with_cotangents_on_padded_steps_is_read_and_accuses_no_one(folder, capsys):
    case = Case("gru", **SIZES, bidirectional=True, num_layers=2, lengths=LENGTHS)
    cotangent = draw_arrays(case, format_of("float32"))["grad_output"].astype("float32")
    np.savez(folder / "case.npz", **{**np.load(folder / "case.npz"), "grad_output": cotangent})
    assert main(["check", "loop", "--case", str(folder / "case.npz")]) == 0
    assert answer(folder, "") == 2 and "export the case again" in capsys.readouterr().err


class Both(nn.Module):
    def __init__(self, turned):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.turned = nn.GRU(4, 5, batch_first=True, bidirectional=True), turned

    def forward(self, x):
        forward, backward = self.rnn(x)[0].chunk(2, -1)
        return torch.cat([forward, self.turned(backward)], -1)


def test_a_reversed_output_is_named_against_any_reference():
    right, x = Both(lambda y: y), torch.randn(3, 6, 4)
    assert compare_models(right, Both(lambda y: y.flip(1)), x).cause == "reversed-output"
    assert compare_models(right, Both(lambda y: y.flip(2)), x).cause == "forward-mismatch"
    both = Recurrence(lambda t, b: torch.randn(b, t, 4), reference=right, causal=False)
    assert check(Both(lambda y: y.flip(1)), both).cause == "reversed-output"
    assert check(Both(lambda y: y.flip(0)), both).cause != "reversed-output"


def test_one_gates_bias_is_named_where_only_values_are_compared():
    torch.manual_seed(0)
    port = copy.deepcopy(model := nn.GRU(4, 5, 2))
    for bias in (port.bias_hh_l0, port.bias_hh_l1):
        bias.data[10:] = 0
    report = compare_models(model, port, torch.randn(6, 3, 4), skip="gradients")
    assert report.cause == "missing-bias" and "n gate's part of bias_hh in any" in report.reason
