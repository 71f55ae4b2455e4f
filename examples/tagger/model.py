"""An LSTM with its own parameter names, one fused bias and batch-first tensors."""

import torch
from torch import Tensor, nn

State = tuple[Tensor, Tensor]


class FusedBiasLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, batch_first: bool = True) -> None:
        super().__init__()
        if not batch_first:
            raise NotImplementedError("this LSTM takes (batch, time, features)")
        self.kernel = nn.Parameter(0.1 * torch.randn(input_size, 4 * hidden_size))
        self.recurrent = nn.Parameter(0.1 * torch.randn(hidden_size, 4 * hidden_size))
        self.bias = nn.Parameter(torch.zeros(4 * hidden_size))

    def from_torch_weights(self, w: dict[str, Tensor]) -> dict[str, Tensor]:
        """Tells rnnbench how torch's weights become these."""
        return {
            "kernel": w["weight_ih_l0"].T,
            "recurrent": w["weight_hh_l0"].T,
            "bias": w["bias_ih_l0"] + w["bias_hh_l0"],
        }

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state[0][0], state[1][0]
        outputs = []
        for from_x in (x @ self.kernel + self.bias).unbind(1):
            i, f, g, o = (from_x + h @ self.recurrent).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs, 1), (h[None], c[None])


class Tagger(nn.Module):
    def __init__(self, words: int = 50, size: int = 16, tags: int = 5) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, size)
        self.lstm = FusedBiasLSTM(size, size)
        self.head = nn.Linear(size, tags)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        zeros = x.new_zeros(1, len(x), x.shape[2])
        return self.head(self.lstm(x, (zeros, zeros))[0])


def tagger_example() -> tuple[Tagger, Tensor]:
    """A model and its input, for `rnnbench.track(models=…)`."""
    return Tagger(), torch.randint(50, (4, 12))
