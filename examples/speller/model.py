"""A small language model over bytes, which reads a text in pieces and carries its state along."""

import torch
from torch import nn

TEXT = b"A recurrent network reads one byte at a time, and keeps what it has read in its state."


class Speller(nn.Module):
    def __init__(self, width=256):
        super().__init__()
        self.embedding = nn.Embedding(256, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.1)
        self.next_byte = nn.Linear(width, 256)

    def forward(self, tokens, state):
        output, state = self.lstm(self.embedding(tokens), state)
        return self.next_byte(output), state


def example():
    """The model and one call's inputs. Load your trained weights here."""
    state = torch.zeros(2, 1, 256), torch.zeros(2, 1, 256)
    return Speller(), torch.tensor(list(TEXT[:32]))[:, None], state


def same_top_byte(expected, got):
    """A budget: both give the same likeliest byte at nine steps in ten."""
    return (expected[0].argmax(-1) == got[0].argmax(-1)).float().mean() >= 0.9


def traced(model, *inputs):
    """A variant of your own."""
    return torch.jit.trace(model, inputs)
