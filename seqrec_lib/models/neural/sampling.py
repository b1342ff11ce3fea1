"""Random draws for training, at a cost that does not grow with the catalogue."""

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.log import Log
from seqrec_lib.runtime.jit import kernel

DRAW_BATCH_SIZE = 1 << 17


class NegativeSampler:
    """Draws `count` items at a time with replacement, by Walker's alias method."""

    def __init__(self, probability: np.ndarray, count: int, generator: torch.Generator) -> None:
        self.threshold, self.alias = (
            torch.as_tensor(x, device=generator.device) for x in _build_alias_table(probability)
        )
        self.shape, self.generator = (max(1, DRAW_BATCH_SIZE // max(count, 1)), count), generator
        self.pending: list[Tensor] = []  # the next draw is the last

    def draw_items(self) -> Tensor:
        if not self.shape[1]:
            return self.alias[:0]
        if not self.pending:
            # One number serves twice: its integer part selects a column, and its fraction the item or its
            # alias.
            uniform = torch.rand(
                self.shape, generator=self.generator, device=self.alias.device, dtype=torch.float64
            )
            item = uniform.mul_(len(self.alias)).long()
            self.pending = list(
                item.where(uniform.frac_() < self.threshold.take(item), self.alias.take(item))
            )[::-1]
        return self.pending.pop()


def draw_targets(log: Log, horizon: float, rng: np.random.Generator) -> np.ndarray:
    """Return each event's target event: a geometric distance ahead, wrapped within its history."""
    following = np.arange(1, len(log) + 1)
    if horizon == 1:
        return following
    remaining_count = (log.offsets[1:][log.user] - following).clip(min=1)
    return following + (rng.geometric(1 / horizon, len(log)) - 1) % remaining_count


@kernel
def _build_alias_table(probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    threshold, alias = probability * len(probability), np.arange(len(probability))
    small, large = [i for i in alias if threshold[i] < 1], [i for i in alias if threshold[i] >= 1]
    while small and large:
        i, donor = small.pop(), large[-1]
        alias[i] = donor
        threshold[donor] -= 1 - threshold[i]
        if threshold[donor] < 1:
            small.append(large.pop())
    return threshold, alias


class PooledDropout:
    """Takes each mask from a random offset in one long mask. On a CPU, fresh bits cost as much as the GRU."""

    def __init__(
        self, rate: float, max_size: int, generator: torch.Generator, rng: np.random.Generator
    ) -> None:
        uniform = torch.rand(4 * max_size + DRAW_BATCH_SIZE, generator=generator, device=generator.device)
        self.pool, self.rng = (uniform >= rate) / (1 - rate), rng

    def __call__(self, values: Tensor) -> Tensor:
        start = int(self.rng.integers(len(self.pool) - values.numel()))
        return values * self.pool[start : start + values.numel()].view_as(values)
