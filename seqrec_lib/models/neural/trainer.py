"""The only gradient loop, for every encoder, loss, task and device."""

import weakref
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.log import Log
from seqrec_lib.models.neural.backends.selection import select_backend
from seqrec_lib.models.neural.features import UNKNOWN
from seqrec_lib.models.neural.lanes import PADDING, build_lane_schedule, split_long_histories
from seqrec_lib.models.neural.network import NetworkHead, SequenceNetwork, skip_dropout
from seqrec_lib.models.neural.objectives import Batch, NextItemObjective, NextRatingObjective
from seqrec_lib.models.neural.optimizer import RowSparseOptimizer
from seqrec_lib.models.neural.sampling import draw_targets
from seqrec_lib.runtime.device import seed_torch, select_thread_count, use_onednn_matmul
from seqrec_lib.runtime.progress import track_progress
from seqrec_lib.runtime.state import State, decode_json, encode_json, flatten_state, select_state
from seqrec_lib.training.protocols import Head

DEFAULT_RATES = {"adam": 0.003, "adagrad": 0.05}
AVERAGES_PER_EPOCH = 8
MAX_DEFAULT_HORIZON = 6.0
FEATURE_DROP_RATE = 0.1  # of histories, so that a bare list of items also works
DIVERGENCE_FACTOR = 100  # times the loss of the first update


class NeuralTrainer:
    """Trains `network` with the settings of `model`, a `NeuralModel`. Its heads hold a weight average."""

    def __init__(self, model: Any, network: SequenceNetwork, log: Log, rng: np.random.Generator) -> None:
        self.model, self.network, self.rng, device = model, network, rng, network.device
        self.average = deepcopy(network).eval().requires_grad_(False)
        self.generator = torch.Generator(device).manual_seed(model.seed)
        self.backend = select_backend(model.kernels, device.type)
        max_lane_count, self.step_count = model.get_batch_shape(log)
        self.log = log = split_long_histories(log, max_lane_count)
        self.schedule = self._build_schedule(max_lane_count)
        self.lane_count = self.schedule.shape[1]
        self.objective: NextItemObjective | NextRatingObjective = (
            NextRatingObjective(self.generator)
            if network.scale
            else NextItemObjective(model, log, self.lane_count, self.backend, self.generator)
        )
        *dropout_rates, weight_decay = model.get_regularization(log)
        max_size = self.lane_count * self.step_count * network.input_width
        network.input_dropout, network.encoder.dropout = (
            self.backend.create_dropout(rate, max_size, self.generator, rng) if rate else skip_dropout
            for rate in dropout_rates
        )
        rate = model.learning_rate or DEFAULT_RATES[model.optimizer]
        self.optimizer = RowSparseOptimizer(
            network, self.backend, model.optimizer == "adam", rate, model.momentum, weight_decay
        )
        self.epoch_count, self.average_count, self.first_loss = 0, 0, 0.0
        # A captured step keeps reading these buffers, so each epoch refills them in place.
        self.events, self.state = network.load_events(log), network.create_state(self.lane_count)
        self.all_buckets = None if self.events.buckets is None else self.events.buckets.clone()
        self.targets, self.loss_sum = torch.zeros_like(self.events.item), torch.zeros((), device=device)

    def train_epoch(self) -> Head:
        event_indices, weights = self._prepare_epoch()
        starts, width = range(0, len(event_indices), self.step_count), self.network.width
        averaged_starts = set(starts[:: -max(1, len(starts) // AVERAGES_PER_EPOCH)])
        batch_size = self.lane_count * self.step_count
        multiplication_count = (
            batch_size * width * (6 * width * self.model.layers + self.objective.candidate_count)
        )
        with (
            select_thread_count(multiplication_count),
            use_onednn_matmul(batch_size),
            seed_torch(hash((self.model.seed, self.epoch_count)), self.network.device),
        ):
            for start in track_progress(starts, f"{self.model.name}: epoch", "update"):
                chunk = slice(start, start + self.step_count)
                self._prepared_step(
                    event_indices[chunk],
                    weights[chunk],
                    self.objective.sampler.draw_items(),
                    self.optimizer.advance_rate(),
                )
                if self.optimizer.step_count == 1:
                    self.first_loss = float(self.loss_sum)
                if start in averaged_starts:
                    self._update_weight_average(self.model.averaging * len(averaged_starts))
        is_finite = torch.stack([each.sum() for each in self.average.parameters()]).isfinite().all()
        if not (is_finite and self.loss_sum / len(starts) <= DIVERGENCE_FACTOR * (abs(self.first_loss) + 1)):
            raise FloatingPointError("The network diverged. Lower learning_rate.")
        return NetworkHead(deepcopy(self.average), self.objective.masks_seen)

    def run_step(
        self, event_indices: Tensor, weight: Tensor, negatives: Tensor, rate: Tensor | float
    ) -> None:
        """Make one update from the events [step, lane]. It follows the rules in `backends.cuda`."""
        self.optimizer.clear_gradients()
        outputs, next_state = self.network(self.events.take_events(event_indices), self.state)
        batch = Batch(
            event_indices, self.targets.index_select(0, event_indices.view(-1)), weight.view(-1), negatives
        )
        self.loss_sum.add_(self.objective.backpropagate_loss(self.network, outputs, self.events, batch))
        self.optimizer.apply_gradients(rate)
        for buffer, value in zip(self.state, next_state, strict=True):
            buffer.copy_(value.detach())

    @cached_property
    def _prepared_step(self) -> Callable[..., None]:
        # A reference cycle would keep a finished trainer's memory until the next garbage collection.
        return self.backend.prepare_step(partial(NeuralTrainer.run_step, weakref.proxy(self)), self.generator)

    def _build_schedule(self, lane_count: int) -> np.ndarray:
        """Every event but a history's last has a target."""
        return build_lane_schedule(self.log.offsets[:-1], self.log.offsets[1:] - 1, lane_count, self.rng)

    def _prepare_epoch(self) -> tuple[Tensor, Tensor]:
        """Refill the buffers. Return the event that each step and lane reads, and its weight in the loss."""
        log, to_tensor = self.log, partial(torch.as_tensor, device=self.network.device)
        schedule = self._build_schedule(self.lane_count) if self.epoch_count else self.schedule
        if self.backend.has_static_shapes:
            schedule = np.pad(
                schedule, ((0, -len(schedule) % self.step_count), (0, 0)), constant_values=PADDING
            )
        self.epoch_count += 1
        horizon = self.model.horizon or min((1 + log.targets_per_query) / 2, MAX_DEFAULT_HORIZON)
        self.targets.copy_(torch.from_numpy(draw_targets(log, horizon, self.rng)))
        if self.events.buckets is not None and self.all_buckets is not None:
            is_dropped = to_tensor(log.repeat_per_event(self.rng.random(len(log.users)) < FEATURE_DROP_RATE))
            self.events.buckets.copy_(self.all_buckets).masked_fill_(is_dropped[:, None], UNKNOWN)
        for buffer, value in zip(self.state, self.network.create_state(self.lane_count), strict=True):
            buffer.copy_(value)
        self.loss_sum.zero_()
        return to_tensor(schedule.clip(min=0)), to_tensor(schedule != PADDING) / (
            self.lane_count * self.step_count
        )

    @torch.no_grad()
    def _update_weight_average(self, half_life: float) -> None:
        """Move the average toward the weights: faster early on, to forget the random initialisation."""
        self.average_count += 1
        share = max(1 - (0.5 ** (1 / half_life) if half_life else 0), 4 / (self.average_count + 3))
        for average, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.lerp_(weight, share)
        for copied, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            copied.copy_(buffer)

    def state_dict(self) -> State:
        pending = self.objective.sampler.pending
        scalars = (
            self.epoch_count,
            self.average_count,
            self.optimizer.step_count,
            self.first_loss,
            self.rng.bit_generator.state,
        )
        return flatten_state(
            network=self.network,
            average=self.average,
            moments={str(index): each for index, each in enumerate(self.optimizer.moments)},
            negatives=torch.stack(pending) if pending else None,
            generator=self.generator.get_state(),
            scalars=encode_json(scalars),
        )

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(select_state(state, "network"))
        self.average.load_state_dict(select_state(state, "average"))
        for index, moments in enumerate(self.optimizer.moments):
            moments.copy_(state[f"moments.{index}"])
        self.objective.sampler.pending = list(state.get("negatives", []))
        self.generator.set_state(state["generator"].cpu())
        *counts, self.first_loss, self.rng.bit_generator.state = decode_json(state["scalars"])
        self.epoch_count, self.average_count, self.optimizer.step_count = counts
