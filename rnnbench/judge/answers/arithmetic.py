"""How the oracle rounds: not at all, or by seeded noise that stands for a format's rounding."""

import math

import numpy as np

from rnnbench.cases.formats import Format

_PERIOD = 32749  # a prime, so that no tensor's rows line up with it
_NOISE = np.tile(np.random.RandomState(0).uniform(-1, 1, _PERIOD), 2)


class Exact:
    """Plain float64."""

    def __call__(self, value: np.ndarray) -> np.ndarray:
        """The result of an elementwise operation."""
        return value

    def dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right

    def tanh(self, value: np.ndarray) -> np.ndarray:
        return np.tanh(value)

    def sigmoid(self, value: np.ndarray) -> np.ndarray:
        return self(1 / (1 + np.exp(-value)))

    def over_time(self, deltas: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """A weight's gradient: the sum over steps and rows of delta ⊗ input."""
        return self.dot(deltas.reshape(-1, deltas.shape[2]).T, inputs.reshape(-1, inputs.shape[2]))


class Noisy(Exact):
    """Multiplies each result by 1 + uε, with ε in [-1, 1] and u the format's unit roundoff."""

    def __init__(self, precision: Format, seed: int) -> None:
        self.gain = precision.gain
        self._unit = self.gain * precision.roundoff
        self._sum_unit = self.gain * precision.accumulator.roundoff
        self._position = 7919 * seed

    def noise(self, like: np.ndarray) -> np.ndarray:
        start = self._position % _PERIOD
        self._position = start + like.size
        if like.size > _PERIOD:
            return np.resize(_NOISE[start : start + _PERIOD], like.shape)
        return _NOISE[start : start + like.size].reshape(like.shape)

    def __call__(self, value: np.ndarray) -> np.ndarray:
        return value * (1 + self._unit * self.noise(value))

    def dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # Adding n terms one by one wanders off by about √n roundings of the accumulator.
        unit = self._unit + 0.5 * self._sum_unit * math.sqrt(len(right))
        value = left @ right
        return value * (1 + unit * self.noise(value))

    def tanh(self, value: np.ndarray) -> np.ndarray:
        # Fast kernels get tanh from an exponential, whose error near 0 is absolute, not relative.
        return self(np.tanh(value)) + self._sum_unit * self.noise(value)


class NarrowSums(Noisy):
    """As `Noisy`, but a weight's gradient is added up step by step in the format itself."""

    def __init__(self, precision: Format, seed: int) -> None:
        super().__init__(precision, seed)
        self._precision = precision

    def over_time(self, deltas: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        total = np.zeros((deltas.shape[2], inputs.shape[2]))
        for delta, value in zip(deltas[::-1], inputs[::-1]):
            total = self._precision.round(total + self(delta.T @ value))
        return total


class Tf32(Exact):
    """Products whose factors keep 11 bits, as on a tensor core. Some kernels round, some truncate,
    and some use it only for the large products that make the weights' gradients.
    """

    def __init__(self, truncating: bool, weights_only: bool) -> None:
        self._round = np.trunc if truncating else np.rint
        self._weights_only = weights_only

    def _cut(self, value: np.ndarray) -> np.ndarray:
        significand, exponent = np.frexp(value)
        return np.ldexp(self._round(np.ldexp(significand, 11)), exponent - 11)

    def dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right if self._weights_only else self._cut(left) @ self._cut(right)

    def over_time(self, deltas: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        if not (inputs != 1).any():  # a bias's gradient is a plain sum
            return Exact().over_time(deltas, inputs)
        return Exact().over_time(self._cut(deltas), self._cut(inputs))
