"""torch's four cells, by name."""

from rnnbench.recurrences.cells import gru, lstm, rnn_relu, rnn_tanh

CELLS = {"rnn_tanh": rnn_tanh.CELL, "rnn_relu": rnn_relu.CELL, "gru": gru.CELL, "lstm": lstm.CELL}
