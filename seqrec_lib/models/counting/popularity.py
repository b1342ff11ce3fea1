"""The baseline that ignores the history."""

from typing import NamedTuple

import torch
from torch import Tensor

from seqrec_lib.data.log import Log, Queries
from seqrec_lib.metrics.top_k import Scorer
from seqrec_lib.models.base import Model
from seqrec_lib.models.registry import register_model
from seqrec_lib.runtime.state import State
from seqrec_lib.training.protocols import Head, Task


@register_model("popularity")
class Popularity(Model):
    """score(item) = its event count in training."""

    log_smoothing = 0.0

    def fit_head(self, log: Log, task: Task) -> Head:
        return PopularityHead(torch.tensor(log.counts, dtype=torch.float32, device=self.torch_device))

    def load_head(self, task: Task, state: State) -> Head:
        return PopularityHead(**state)


class PopularityHead(NamedTuple):
    counts: Tensor

    def encode(self, queries: Queries) -> Scorer:
        return lambda block: self.counts.repeat(len(queries.ends[block]), 1)

    def state_dict(self) -> State:
        return self._asdict()
