import hashlib
import subprocess
import sys

import numpy as np
import pytest
import torch

from rnnbench.cases import exchange
from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import FORMATS
from rnnbench.cases.workloads import WORKLOADS, workload_case, workload_name
from tests.corpus import small_case


def test_importing_the_package_loads_neither_torch_nor_pandas():
    code = "import sys, rnnbench; rnnbench.Case; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_numbers_of_a_case_never_change():
    arrays = draw_arrays(small_case(), FORMATS["float32"])
    digest = hashlib.sha256(b"".join(a.tobytes() for a in arrays.values())).hexdigest()
    assert digest[:16] == "218a48858e7991e1"


def test_weights_have_torchs_names_shapes_and_order():
    options = {"num_layers": 2, "bidirectional": True, "proj_size": 3}
    theirs = [
        (name, tuple(p.shape)) for name, p in torch.nn.LSTM(8, 16, **options).named_parameters()
    ]
    assert list(small_case(**options).weight_shapes().items()) == theirs


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
def test_rounding_is_torchs(name):
    values = torch.randn(5000, generator=torch.Generator().manual_seed(0))
    expected = values.to(getattr(torch, name)).double().numpy()
    assert np.array_equal(FORMATS[name].round(values.double().numpy()), expected)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cell": "elman"}, ValueError, "choose from rnn_tanh"),
        ({"seq_len": 0}, ValueError, "at least 1"),
        ({"batch": 2.5}, TypeError, "whole number"),
        ({"dropout": 1.5}, ValueError, "between 0 and 1"),
        ({"cell": "gru", "proj_size": 2}, ValueError, "only an lstm"),
        ({"lengths": [3, 2]}, ValueError, "one per row"),
        ({"no_grad": ["y"]}, ValueError, "choose from x"),
    ],
)
def test_a_bad_case_names_the_cause(options, error, words):
    with pytest.raises(error, match=words):
        small_case(**options)


def test_a_case_too_large_is_refused_with_the_way_to_raise_the_limit(monkeypatch):
    with pytest.raises(ValueError, match=r"limit is 8 GB.*RNNBENCH_MAX_GB"):
        draw_arrays(small_case(seq_len=10**9), FORMATS["float32"])
    monkeypatch.setenv("RNNBENCH_MAX_GB", "0.00001")
    with pytest.raises(ValueError, match="limit is 1e-05 GB"):
        draw_arrays(small_case(), FORMATS["float32"])


def test_each_shape_has_its_own_workload_name():
    assert workload_name(workload_case("gru", WORKLOADS["word-lm"])) == "word-lm"
    assert workload_name(small_case()) == "t10-b4-i8-h16"
    assert workload_name(small_case(seed=1)) != workload_name(small_case(seed=2))


def test_an_exported_case_reads_back(tmp_path):
    case = small_case(lengths=[10, 3, 4, 1], no_grad=["x"])
    exchange.export_case(tmp_path / "c.npz", case, FORMATS["bfloat16"])
    assert exchange.read_case(tmp_path / "c.npz") == (case, FORMATS["bfloat16"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a.pop("grad_x"), "lacks grad_x"),
        (lambda a: a.update(grad_weight_ih_l0=a["grad_weight_ih_l0"].T), "transposed"),
        (lambda a: a.update(output=np.array([{}], object)), "no Python objects"),
    ],
)
def test_a_bad_answer_says_what_to_write(tmp_path, change, words):
    answer = {name: np.zeros(shape) for name, shape in small_case().result_shapes().items()}
    change(answer)
    np.savez(tmp_path / "a.npz", **answer)
    with pytest.raises(ValueError, match=words):
        exchange.read_answer(tmp_path / "a.npz", small_case())
