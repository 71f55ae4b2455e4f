"""What the default sweep of a tiny transformers model costs.

It exits with 1 if one takes more than a minute, or does not pass.

PYTHONPATH=.asv/kernels/FOLDER python -m scripts.tiny_models    # after make test-kernels
"""

import sys
import time
import warnings

import torch
import transformers
from torch import Tensor

from rnnbench import Recurrence, check

WIDTH, MOST_SECONDS = 16, 60
OPTIONS = {
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 16},
    "rwkv": {},
}


class Encoder(torch.nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=32, hidden_size=WIDTH, num_hidden_layers=2, **OPTIONS[kind]
        )
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(inputs_embeds=x, use_cache=False).last_hidden_state


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    recurrence = Recurrence(inputs=lambda seq_len, batch: torch.randn(batch, seq_len, WIDTH))
    missed = False
    for kind in OPTIONS:
        torch.manual_seed(0)
        encoder, started = Encoder(kind), time.process_time()
        report = check(encoder, recurrence)
        seconds = time.process_time() - started
        missed |= not report or seconds > MOST_SECONDS
        print(f"{seconds:5.1f} s  {kind}: {report.headline} {report.reason}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
