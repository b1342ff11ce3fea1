"""What each task's network minimises. An objective leaves its gradients on the network."""

from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.log import Log
from seqrec_lib.models.neural.backends.reference import LossConfig, ReferenceBackend, SeenItems
from seqrec_lib.models.neural.network import EventBatch, SequenceNetwork
from seqrec_lib.models.neural.sampling import NegativeSampler


class Batch(NamedTuple):
    """One update's targets. Output n has read the event `read[n]`, and predicts the event `target[n]`."""

    read: Tensor  # [step, lane]
    target: Tensor
    weight: Tensor  # 0 for padding
    negatives: Tensor  # sampled items, which all targets share


class NextItemObjective:
    """Ranks the target above shared negatives: sampled items, one step's targets, or the whole catalogue."""

    def __init__(
        self, model: Any, log: Log, lane_count: int, backend: ReferenceBackend, generator: torch.Generator
    ) -> None:
        device, loss, self.backend = generator.device, model.loss, backend
        self.in_batch_count, self.masks_seen = (
            lane_count * model.in_batch,
            model.spare_seen and not log.repeats,
        )
        self.last_read = torch.full(
            (len(log.items), lane_count * self.masks_seen), -1, dtype=torch.int32, device=device
        )
        self.all_items = torch.arange(len(log.items), device=device) if loss == "softmax" else None
        self.candidate_count = len(log.items) if loss == "softmax" else model.negatives + self.in_batch_count
        probability = log.counts**model.alpha / np.sum(log.counts**model.alpha)
        self.sampler = NegativeSampler(probability, model.negatives * (loss != "softmax"), generator)
        # Q, how often an item is expected among the candidates. The floor is for the full softmax.
        expected = (model.negatives * probability + self.in_batch_count * log.counts / len(log)).clip(
            min=1e-30
        )
        # A target's own copies among the negatives are masked, so it stands for them: 1 + Q draws, not 1.
        # Without that, an item with Q near 1 or above would be scored far too high.
        corrections = np.log([expected, expected / (1 + expected)]) * (loss == "sampled-softmax")
        if loss == "pointwise":  # as if each bias began at the log-odds that a candidate is the target
            corrections += np.log(self.candidate_count)
        function = model.registered_loss.function
        function = partial(function, penalty=model.score_penalty) if loss == "bpr-max" else function
        log_q, target_log_q = torch.tensor(corrections, dtype=torch.float32, device=device)
        self.config = LossConfig(loss, function, model.score_penalty, log_q, target_log_q)

    def backpropagate_loss(
        self, network: SequenceNetwork, outputs: Tensor, events: EventBatch, batch: Batch
    ) -> Tensor:
        target, vectors, bias = (
            events.item.index_select(0, batch.target),
            network.item_embedding,
            network.item_bias,
        )
        candidate = (
            torch.cat([target[: self.in_batch_count], batch.negatives])
            if self.all_items is None
            else self.all_items
        )
        seen = self._record_seen(events, batch.read) if self.masks_seen else None
        gradients = self.backend.compute_loss_gradients(
            self.config, outputs.detach(), vectors.weight, bias.weight, target, candidate, batch.weight, seen
        )
        outputs.backward(gradients.outputs)
        vectors.gradients.append((gradients.rows, gradients.vectors))
        bias.gradients.append((gradients.rows, gradients.bias))
        return gradients.loss

    def _record_seen(self, events: EventBatch, read: Tensor) -> SeenItems:
        self.last_read.scatter_reduce_(0, events.item.take(read), read.int(), "amax", include_self=False)
        last = read.flatten()
        return SeenItems(self.last_read, last - events.position.index_select(0, last).long(), last)


class NextRatingObjective:
    """Predicts the target's rating, given its item, by squared error."""

    masks_seen, candidate_count = False, 0

    def __init__(self, generator: torch.Generator) -> None:
        self.sampler = NegativeSampler(np.ones(1), 0, generator)

    def backpropagate_loss(
        self, network: SequenceNetwork, outputs: Tensor, events: EventBatch, batch: Batch
    ) -> Tensor:
        error = network.score_pairs(outputs, events.item.index_select(0, batch.target)) - cast(
            Tensor, events.stars
        ).index_select(0, batch.target)
        loss = batch.weight @ error**2
        loss.backward()
        return loss.detach()
