"""`NeuralModel`: the settings that all networks share, and their defaults for a log."""

from typing import Annotated, ClassVar, Literal, NamedTuple, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Log
from seqrec_lib.data.splits import InsufficientDataError
from seqrec_lib.models.base import SearchSpace
from seqrec_lib.models.iterative import IterativeModel
from seqrec_lib.models.neural.backends.reference import Kernels
from seqrec_lib.models.neural.features import EventFeatures
from seqrec_lib.models.neural.losses import LOSSES
from seqrec_lib.models.neural.network import ITEM_EMBEDDINGS, Encoder, InputKind, NetworkHead, SequenceNetwork
from seqrec_lib.models.neural.trainer import NeuralTrainer
from seqrec_lib.models.registry import define_settings, load_entry_points
from seqrec_lib.models.settings import ProperFraction
from seqrec_lib.runtime.device import seed_torch
from seqrec_lib.runtime.memory import check_memory
from seqrec_lib.runtime.state import State, load_tuple, select_state
from seqrec_lib.training.protocols import FitSummary, Head, Task, Trainer, WarmStart

MIN_LARGE_LOG_EVENTS = 300_000
WEIGHT_COPIES = 6  # the weights, their gradient, two moments, their average, and the fitted head
MAX_SOFTMAX_ITEMS = 250_000  # an update scores them all for each of its targets
# Weight decay makes a network forget within a few epochs, so a long training need not be repeated.
MIN_WARM_START_WORK, WARM_START_EPOCHS = 5_000_000, 4  # the former is events × epochs


class Regularization(NamedTuple):
    input_dropout: float
    hidden_dropout: float
    weight_decay: float


@define_settings
class NeuralModel(IterativeModel):
    """An encoder turns a history into an output, and score(j) = output · vector_j + bias_j.

    A subclass implements `create_encoder`. The stars head is a second network, which always reads ratings.

    Args:
        hidden, stars_hidden: The width of each head's network. If the latter is None, it is the former.
        input: "tied" to the output vectors, a separate tanh "embedding", or "one-hot".
        normalise: Apply layer normalisation to the inputs and the outputs.
        read_ratings, read_times: Add features of past events: their ratings, and their dates and time gaps.
        input_dropout, hidden_dropout, weight_decay: By default, larger for a smaller log.
        loss: The name of a registered loss.
        negatives, alpha: The shared negatives per update, drawn in proportion to popularity^alpha.
        in_batch: Use one step's targets as further negatives.
        score_penalty: λ of BPR-max.
        spare_seen: Exclude a history's items from its negatives, unless seen items can be targets.
        horizon: The mean distance from an event to its target. By default it follows the protocol.
        lanes, steps: The batch size and the truncated BPTT length. By default, their product is about the
            square root of the target count.
        averaging: The half-life, in epochs, of the moving average of the weights that the model keeps.
        resume: After a long validation, continue from its weights in place of a refit from the start.
        kernels: "auto" is Numba on the CPU and a CUDA graph on a GPU. The others are plain torch.
    """

    hidden: PositiveInt = 128
    stars_hidden: PositiveInt | None = 32
    layers: PositiveInt = 1
    input: InputKind = "tied"
    normalise: bool = True
    read_ratings: bool = True
    read_times: bool = True
    input_dropout: ProperFraction | None = None
    hidden_dropout: ProperFraction | None = None

    loss: str = "sampled-softmax"
    negatives: NonNegativeInt = 512
    alpha: NonNegativeFloat = 0.5
    in_batch: bool = True
    score_penalty: NonNegativeFloat = 1.0
    spare_seen: bool = True
    horizon: Annotated[float, Field(ge=1)] | None = None

    lanes: PositiveInt | None = None
    steps: PositiveInt | None = None
    optimizer: Literal["adam", "adagrad"] = "adam"
    learning_rate: PositiveFloat | None = None
    momentum: ProperFraction = 0.9
    weight_decay: NonNegativeFloat | None = None
    averaging: NonNegativeFloat = 1.0
    resume: bool = True
    kernels: Kernels = "auto"

    search_space: ClassVar[SearchSpace] = {
        "hidden": [64, 128, 256],
        "negatives": [128, 512, 2048],
        "input_dropout": (0, 0.6),
        "hidden_dropout": (0, 0.5),
        "learning_rate": (0.0005, 0.02),
        "weight_decay": (0.01, 1),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss not in LOSSES:
            load_entry_points()
        if self.loss not in LOSSES:
            raise ValueError(
                f"loss must be one of {', '.join(LOSSES)}, not {self.loss!r}. Import your own first "
                f"(--plugin)."
            )
        if self.loss != "softmax" and not (self.negatives or self.in_batch):
            raise ValueError(f"The {self.loss} loss needs negatives above 0, or in_batch.")
        self.registered_loss = LOSSES[self.loss]

    def create_encoder(self, task: Task) -> Encoder:
        """Return a new encoder whose outputs have the width `get_width(task)`."""
        raise NotImplementedError

    def get_width(self, task: Task) -> int:
        return self.stars_hidden if task == "stars" and self.stars_hidden else self.hidden

    def get_default_steps(self, log: Log) -> int:
        """Return enough steps to span a short history, and otherwise about a quarter of the lanes."""
        target_count = len(log) - len(log.users)
        return max(1, round(min(2 * target_count / len(log.users), max(4, target_count**0.25 / 2))))

    def get_batch_shape(self, log: Log) -> tuple[int, int]:
        steps, target_count = self.steps or self.get_default_steps(log), len(log) - len(log.users)
        return self.lanes or max(4, 8 * round(target_count**0.5 / steps / 8)), steps

    def get_regularization(self, log: Log) -> Regularization:
        is_large = len(log) >= MIN_LARGE_LOG_EVENTS
        defaults = (0.2, 0.1, 0.1) if is_large else (0.35, 0.2, 1.0 if log.has_short_histories else 0.1)
        given = (getattr(self, name) for name in Regularization._fields)
        return Regularization(
            *(default if value is None else value for value, default in zip(given, defaults, strict=True))
        )

    def get_search_space(self) -> SearchSpace:
        if self.feedback != "ratings":
            return self.search_space
        shared = {
            name: values for name, values in self.search_space.items() if name not in ("hidden", "negatives")
        }
        return shared | {"stars_hidden": [16, 32, 64, 128]}

    def list_source_digests(self) -> tuple[str | None, ...]:
        return *self.source_digests, self.registered_loss.source_digest

    def describe_log(self, log: Log) -> FitSummary:
        return FitSummary({"histories_without_target": int((log.lengths == 1).sum())})

    def count_warm_start_epochs(self, log: Log, best_epoch: int) -> int:
        is_long = best_epoch > WARM_START_EPOCHS and best_epoch * len(log) >= MIN_WARM_START_WORK
        return WARM_START_EPOCHS if self.resume and is_long else 0

    def check_limits(self, log: Log, task: Task) -> None:
        is_full_softmax = self.loss == "softmax" and task == "preference"
        if is_full_softmax and len(log.items) > MAX_SOFTMAX_ITEMS:
            raise ValueError(
                f"The full softmax takes up to {MAX_SOFTMAX_ITEMS:,} items, and {log.name} has "
                f"{len(log.items):,}. Use loss='sampled-softmax', whose cost does not grow with them."
            )
        with torch.device("meta"):  # shapes without memory
            network = self._create_network(task, len(log.items), EventFeatures(), None)
        lanes, steps = self.get_batch_shape(log)
        target_size = (
            len(log.items) if is_full_softmax else self.negatives
        ) + 8 * self.layers * network.width
        float_count = (
            WEIGHT_COPIES * sum(map(torch.numel, network.parameters()))
            + min(lanes * steps, len(log)) * target_size
        )
        fix = "Lower hidden, layers, negatives, lanes or steps"
        check_memory(4 * float_count, f"{self.name} on {len(log.items):,} items", fix, self.torch_device)

    def create_trainer(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Trainer:
        if log.lengths.max() < 2:
            raise InsufficientDataError(
                f"{self.name} learns what comes next, but all {len(log):,} histories have one event."
            )
        if warm_start:
            earlier = cast(NetworkHead, warm_start.head).network
            features, scale = earlier.features, earlier.scale
        else:
            features = EventFeatures.from_log(log, self.read_ratings, self.read_times)
            scale = RatingScale.from_log(log) if task == "stars" else None
        network, rng = (
            self._create_network(task, len(log.items), features, scale),
            np.random.default_rng(self.seed),
        )
        network.to(self.torch_device).initialize_weights(rng)
        if warm_start:
            rows, weights = log.items.get_indexer(warm_start.items), network.state_dict()
            for name, weight in earlier.state_dict().items():
                weights[name][rows if name.startswith(ITEM_EMBEDDINGS) else ...] = weight
        return NeuralTrainer(self, network, log, rng)

    def load_head(self, task: Task, state: State) -> Head:
        features = EventFeatures.from_state(select_state(state, "features"))
        scale = load_tuple(RatingScale, state, "scale") if task == "stars" else None
        network = self._create_network(task, len(state["item_bias.weight"]), features, scale).to(
            self.torch_device
        )
        network.load_state_dict(
            {
                key: each
                for key, each in state.items()
                if not key.startswith(("features.", "scale.", "demotes_seen"))
            }
        )
        return NetworkHead(network.eval().requires_grad_(False), bool(state["demotes_seen"]))

    def _create_network(
        self, task: Task, item_count: int, features: EventFeatures, scale: RatingScale | None
    ) -> SequenceNetwork:
        with seed_torch(self.seed, torch.device("cpu")):
            encoder = self.create_encoder(task)
        return SequenceNetwork(
            encoder, item_count, self.get_width(task), self.input, self.normalise, features, scale
        )
