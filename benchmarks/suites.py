"""The suites, as chosen lists of series.

asv runs this file from the working tree against every commit that it builds. So it imports nothing
from the package: the ids must not depend on the commit.
"""

from itertools import product

ALL = "rnn_tanh rnn_relu gru lstm"
GATED = "gru lstm"
FIRST = "fused stepwise cells loop"
REWRITTEN = "native premultiplied stacked functional manual-bptt checkpointed custom-backward"
FORMS = {
    "linear_scan": "stepwise parallel-scan log-space",
    "selective_scan": "stepwise parallel-scan chunked",
    "gla": "stepwise chunked",
    "gated_delta": "stepwise chunked",
    "mlstm": "stepwise chunked",
}
MODERN = " ".join(FORMS)

Row = tuple[str, ...]


def _rows(
    cells: str, variants: str, workloads: str, dtypes: str = "float32", devices: str = "cpu cuda"
) -> list[Row]:
    return list(
        product(*(names.split() for names in (cells, variants, workloads, dtypes, devices)))
    )


def _forms(workloads: str, dtypes: str = "float32") -> list[Row]:
    return [row for cell in FORMS for row in _rows(cell, FORMS[cell], workloads, dtypes)]


QUICK = [
    *_rows(ALL, FIRST, "tiny small odd"),
    *_rows("linear_scan", "stepwise parallel-scan", "length-16 length-64"),
    *_rows("gla", "stepwise chunked", "length-64"),
]

STANDARD = [
    *QUICK,
    # Other ways to write the same thing.
    *_rows(ALL, REWRITTEN, "small"),
    *_rows(GATED, "chunked-gates inplace unsafe-inplace scripted", "small"),
    *_rows("rnn_relu", "fused loop clamp maximum", "relu-identity"),
    # Options.
    *_rows(GATED, "fused loop", "bidirectional batch-first strided dropout-1"),
    *_rows("lstm", "fused native loop", "projected"),
    # Compilers.
    *_rows(GATED, "exported", "dropout-1 tiny"),
    *_rows("gru", "compiled", "dropout-1"),
    *_rows(GATED, "fused scan", "fixed-state"),
    # Precision, and precision with length.
    *_rows(GATED, "fused loop", "small", "float64 bfloat16 float16"),
    *_rows(GATED, "autocast autocast-cells autocast-rehearsed", "small"),
    *_rows("gru", "fused autocast-cells", "long"),
    *_rows(GATED, "tf32 ieee", "small word-lm", devices="cuda"),
    # Speed and memory.
    *_rows("lstm", "fused loop manual-bptt checkpointed", "long"),
    *_rows("lstm", "fused native", "streaming ragged ragged-padded word-lm"),
    *_rows("gru", "fused premultiplied", "imdb"),
    # Modern recurrences, from one decoding step on.
    *_forms("length-1 length-16 length-64 length-256 length-1024"),
    *_forms("length-1 length-256", "bfloat16"),
    *_rows("linear_scan", FORMS["linear_scan"], "length-4096"),
    *_rows("gla", FORMS["gla"], "length-4096"),
    *_rows(MODERN, "compiled", "length-256"),
]

FULL = [
    *STANDARD,
    *_rows(ALL, f"{FIRST} {REWRITTEN}", "odd medium bidirectional batch-first strided dropout-1"),
    *_rows(ALL, "scripted exported scan autocast autocast-cells", "tiny"),
    *_rows(GATED, "compiled", "tiny dropout-1"),
    *_rows("rnn_tanh rnn_relu", "compiled", "tiny"),
    *_rows("rnn_tanh rnn_relu", "fused loop", "small", "float64 bfloat16 float16"),
    *_rows("lstm", "stepwise stacked custom-backward", "projected"),
    *_rows(GATED, "fused native cells", "streaming ragged ragged-padded long"),
    *_rows(GATED, "autocast autocast-cells", "long"),
    *_rows("lstm", "fused native premultiplied scripted", "fastrnns word-lm word-lm-650"),
    *_rows("lstm", "fused native", "fastrnns word-lm", "bfloat16 float16", "cuda"),
    *_rows("lstm", "tf32 ieee", "fastrnns word-lm-650 long", devices="cuda"),
    *_forms("length-16 length-64 length-1024 length-4096", "float32 bfloat16"),
    *_rows(MODERN, "compiled", "length-1 length-4096"),
    *_rows(MODERN, "compiled", "length-256", "bfloat16"),
    # Sizes that fill a GPU.
    *_rows(GATED, "fused native loop", "gpu-cell", devices="cuda"),
    *_rows("linear_scan", "stepwise parallel-scan", "gpu-2048", "bfloat16", "cuda"),
    *_rows("gla gated_delta mlstm", "stepwise chunked", "gpu-2048", "bfloat16", "cuda"),
]

FRAMEWORKS = [
    *_rows(
        ALL,
        "fused flax keras-jax keras-torch onnxruntime",
        "small streaming word-lm ragged bidirectional",
        devices="cpu",
    ),
    *_rows(
        "linear_scan",
        "stepwise parallel-scan lax-scan associative-scan",
        "length-1 length-64 length-256 length-1024",
        devices="cpu",
    ),
]

SUITES = {"quick": QUICK, "standard": STANDARD, "full": FULL, "frameworks": FRAMEWORKS}


def series_ids(suite: str) -> list[str]:
    """Each is `cell/variant/workload/dtype/device`. The CPU's come first."""
    if suite not in SUITES:
        raise ValueError(f"unknown suite {suite!r}; choose from {', '.join(SUITES)}")
    rows = sorted(dict.fromkeys(SUITES[suite]), key=lambda row: row[-1])
    return ["/".join(row) for row in rows]
