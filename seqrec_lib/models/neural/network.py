"""The network: input embeddings, an encoder, and a vector and a bias per item."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log, Queries
from seqrec_lib.metrics.top_k import RatingPredictor, Scorer, check_item_count, demote_seen_items
from seqrec_lib.models.neural.backends.reference import Dropout
from seqrec_lib.models.neural.features import FEATURE_ROW_COUNT, EventFeatures
from seqrec_lib.models.neural.lanes import PADDING, build_lane_schedule
from seqrec_lib.models.neural.optimizer import RowSparseEmbedding
from seqrec_lib.runtime.device import use_onednn_matmul
from seqrec_lib.runtime.state import State, flatten_state

type InputKind = Literal["one-hot", "embedding", "tied"]
type EncoderState = list[Tensor]

INFERENCE_BATCH_EVENTS = 4096
ITEM_EMBEDDINGS = ("item_embedding", "item_bias", "input_embedding", "item_rating_embedding")


def skip_dropout(values: Tensor) -> Tensor:
    return values


class Encoder(nn.Module):
    """Turns the inputs of histories into outputs, a few steps at a time.

    A lane is a column of concatenated histories. Consecutive calls continue the same lanes, so whatever a
    later step needs goes into the state. An output must not depend on later steps or on an earlier history.

    Attributes:
        input_width: The width of the inputs, if it is not that of the outputs.
        inference_steps: The steps per call that are fastest outside training.
        dropout: Applies the model's `hidden_dropout` in training, to a tensor as large as the inputs at most.
    """

    input_width: int | None = None
    inference_steps = 16
    dropout: Dropout = staticmethod(skip_dropout)

    def create_state(self, lane_count: int) -> EncoderState:
        """Return the initial state. The library moves it to the device, and detaches it between calls."""
        return []

    def forward(self, inputs: Tensor, positions: Tensor, state: EncoderState) -> tuple[Tensor, EncoderState]:
        """Return the outputs [step, lane, width] and the next state, whose shapes must not change.

        Args:
            inputs: The embedded events [step, lane, width].
            positions: The count of earlier events in each event's history [step, lane]: 0 where one starts.
            state: What the previous call returned.
        """
        raise NotImplementedError

    def list_random_weights(self) -> list[Tensor]:
        """Return the weights that are initialised like the embeddings.

        Others keep their constructor's values.
        """
        return []


class EventBatch(NamedTuple):
    """What the network reads of each event."""

    item: Tensor
    position: Tensor
    stars: Tensor | None  # the rating less the mean, for the stars task
    buckets: Tensor | None  # [event, feature]

    def take_events(self, event_indices: Tensor) -> "EventBatch":
        stars = None if self.stars is None else self.stars.take(event_indices)
        buckets = None if self.buckets is None else self.buckets[event_indices.flatten()]
        return EventBatch(self.item.take(event_indices), self.position.take(event_indices), stars, buckets)


class SequenceNetwork(nn.Module):
    """score(j) = output · item_embedding[j] + item_bias[j].

    With a `scale`, the score is a rating in stars.
    """

    def __init__(
        self,
        encoder: Encoder,
        item_count: int,
        width: int,
        input_kind: InputKind,
        normalises: bool,
        features: EventFeatures,
        scale: RatingScale | None,
    ) -> None:
        super().__init__()
        self.width, self.input_width = width, encoder.input_width or width
        self.input_kind, self.features, self.scale = input_kind, features, scale
        self.item_embedding, self.item_bias = (
            RowSparseEmbedding(item_count, width),
            RowSparseEmbedding(item_count, 1),
        )
        self.input_embedding = (
            None if input_kind == "tied" else RowSparseEmbedding(item_count, self.input_width)
        )
        self.rating_vector = nn.Parameter(torch.zeros(self.input_width)) if scale else None
        self.item_rating_embedding = RowSparseEmbedding(item_count, self.input_width) if scale else None
        self.feature_embedding = (
            None if features.is_empty else RowSparseEmbedding(FEATURE_ROW_COUNT, self.input_width)
        )
        self.output_gain = nn.Parameter(torch.ones(width)) if normalises else None
        self.encoder = encoder
        self.input_dropout: Dropout = skip_dropout

    @property
    def device(self) -> torch.device:
        return self.item_bias.weight.device

    @torch.no_grad()
    def initialize_weights(self, rng: np.random.Generator) -> None:
        """Draw from NumPy, so that a seed gives the same weights on every device."""
        inputs = self.input_embedding.weight if self.input_embedding else None
        for weight in (
            self.item_embedding.weight,
            inputs,
            self.rating_vector,
            *self.encoder.list_random_weights(),
        ):
            if weight is not None:
                values = rng.uniform(-1, 1, weight.shape)
                weight.copy_(torch.from_numpy(np.divide(values, np.sqrt(self.width), values)))

    def create_state(self, lane_count: int) -> EncoderState:
        return [each.detach().to(self.device, copy=True) for each in self.encoder.create_state(lane_count)]

    def load_events(self, log: Log) -> EventBatch:
        to_tensor = partial(torch.as_tensor, device=self.device)
        stars = to_tensor(self.scale.to_stars(log)) if self.scale else None
        buckets = None if self.features.is_empty else to_tensor(self.features.compute_buckets(log))
        return EventBatch(to_tensor(log.item).long(), to_tensor(log.position).float(), stars, buckets)

    def forward(self, events: EventBatch, state: EncoderState) -> tuple[Tensor, EncoderState]:
        """Read events [step, lane], and return the outputs [step · lane, width] and the next state."""
        item, encoder, gain = events.item.flatten(), self.encoder, self.output_gain
        x = (self.input_embedding or self.item_embedding)(item)
        if events.buckets is not None and (feature_embedding := self.feature_embedding):
            x = sum(map(feature_embedding, events.buckets.T.contiguous().long()), x)
        if events.stars is not None and self.item_rating_embedding:
            x = x.addcmul(events.stars.reshape(-1, 1), self.rating_vector + self.item_rating_embedding(item))
        x = x.tanh() if self.input_kind == "embedding" else x
        x = x if gain is None else layer_norm(x, x.shape[1:])
        x, state = encoder(self.input_dropout(x).view(*events.item.shape, -1), events.position, state)
        if x.shape != (expected := (*events.item.shape, self.width)):
            raise ValueError(
                f"The encoder's outputs have shape {tuple(x.shape)}, not [step, lane, width] = {expected}."
            )
        x = x.flatten(0, 1)
        return encoder.dropout(x if gain is None else layer_norm(x, x.shape[1:], gain)), state

    def score_pairs(self, outputs: Tensor, item: Tensor) -> Tensor:
        """Return each output's score for its own item."""
        return (outputs * self.item_embedding(item)).sum(1) + self.item_bias(item)[:, 0]

    @torch.no_grad()
    def encode_queries(self, queries: Queries) -> Tensor:
        """Return the output after each query's last event, or zeros for an empty query.

        Events are read once.
        """
        non_empty = np.flatnonzero(queries.ends > queries.starts)
        ends, first, inverse = np.unique(queries.ends[non_empty], return_index=True, return_inverse=True)
        starts, output_row = queries.starts[non_empty[first]], np.full(len(queries), len(ends))
        output_row[non_empty] = (
            inverse  # equal prefixes share a row of `outputs`, and empty ones the last row
        )
        is_longest = np.diff(starts, append=-1) != 0  # of the prefixes of one history
        schedule = build_lane_schedule(
            starts[is_longest], ends[is_longest], INFERENCE_BATCH_EVENTS // self.encoder.inference_steps
        )
        row_by_event = np.full(len(queries.log) + 1, PADDING)  # the extra entry is indexed by padding
        row_by_event[ends - 1] = np.arange(len(ends))
        row_by_cell = row_by_event[schedule].ravel()
        cells, lane_count = np.flatnonzero(row_by_cell != PADDING), schedule.shape[1]
        step_count = min(INFERENCE_BATCH_EVENTS // lane_count, 16 * self.encoder.inference_steps)
        chunk_size = step_count * lane_count
        bounds = np.searchsorted(cells, np.arange(0, schedule.size + chunk_size, chunk_size))
        event_indices, sources, rows = (
            torch.as_tensor(x, device=self.device) for x in (schedule, cells % chunk_size, row_by_cell[cells])
        )
        events, state = self.load_events(queries.log), self.create_state(lane_count)
        outputs = torch.zeros(len(ends) + 1, self.width, device=self.device)
        with use_onednn_matmul(lane_count):
            for chunk, low, high in zip(event_indices.split(step_count), bounds, bounds[1:], strict=False):
                chunk_outputs, state = self(events.take_events(chunk), state)
                outputs[rows[low:high]] = chunk_outputs[sources[low:high]]
        return outputs[output_row]


@dataclass(frozen=True, eq=False)
class NetworkHead:
    network: SequenceNetwork  # frozen, in evaluation mode
    demotes_seen: bool  # seen items were no negatives in training, so their scores mean nothing

    def state_dict(self) -> State:
        network = self.network
        return network.state_dict() | flatten_state(
            features=network.features, scale=network.scale, demotes_seen=self.demotes_seen
        )

    def encode(self, queries: Queries) -> Scorer | RatingPredictor:
        network = self.network
        check_item_count(queries, len(network.item_bias.weight))
        outputs, vectors, bias = (
            network.encode_queries(queries),
            network.item_embedding.weight,
            network.item_bias.weight,
        )
        if scale := network.scale:
            return lambda query, item: (
                scale.mean
                + scale.star
                * network.score_pairs(outputs[query], torch.as_tensor(item, device=network.device))
            )

        def score_block(block: slice) -> Tensor:
            """Return log-probabilities, because raw scores are not comparable between histories."""
            scores = torch.addmm(bias[:, 0], outputs[block], vectors.T)
            return (demote_seen_items(scores, queries, block) if self.demotes_seen else scores).log_softmax(1)

        return score_block
