"""The reranker: a small network whose output, the correction, is added to the gate's mixture."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn

from seqrec_lib.models.fusion.gate import CandidateBatch, CaseLoss, Standardizer
from seqrec_lib.runtime.state import State, select_state

HIDDEN_WIDTH, LEARNING_RATE, WEIGHT_DECAY = 32, 0.02, 0.3
EPOCH_COUNT, MIN_STEPS, MAX_STEPS = 16, 40, 700
BATCH_CANDIDATES, MIN_BATCH_SIZE = 9600, 96
MIN_CASES = 100  # with fewer, no reranker is fitted
SHRINKAGE_FACTORS = (0.0, 0.25, 0.5, 0.75, 1.0)
STANDARD_ERRORS = 2.0  # that are subtracted from a gain


class Reranker(nn.Module):
    """One hidden layer over the features of a case and of a candidate, and a linear term beside it."""

    WEIGHT_NAMES = ("case_weight", "candidate_weight", "bias", "output_weight", "linear_weight")

    def __init__(
        self, case_standardizer: Standardizer, candidate_standardizer: Standardizer, weights: Iterable[Tensor]
    ) -> None:
        super().__init__()
        self.case_standardizer, self.candidate_standardizer = case_standardizer, candidate_standardizer
        for name, weight in zip(self.WEIGHT_NAMES, weights, strict=True):
            self.register_parameter(name, nn.Parameter(weight, requires_grad=False))

    @classmethod
    def from_state(cls, state: State) -> Self:
        case, candidate = (
            Standardizer(**select_state(state, f"{each}_standardizer")) for each in ("case", "candidate")
        )
        return cls(case, candidate, [state[name] for name in cls.WEIGHT_NAMES])

    def forward(self, batch: CandidateBatch) -> Tensor:
        """Return the correction [case, candidate]."""
        case, candidate = _join_features(batch)
        return self.apply_layers(self.case_standardizer(case), self.candidate_standardizer(candidate))

    def apply_layers(self, case: Tensor, candidate: Tensor) -> Tensor:
        case_weight, candidate_weight, bias, output_weight, linear_weight = self.parameters()
        hidden = (candidate @ candidate_weight).add_(bias.addmm(case, case_weight)[:, None]).relu_()
        return hidden @ output_weight + candidate @ linear_weight


def fit_reranker(
    batch: CandidateBatch, mixed: Tensor, labels: Tensor, user: Tensor, loss: CaseLoss, seed: int
) -> Reranker | None:
    """Train a network on each half of the users, and average the two.

    The average is shrunk, to None if need be, by how each network does on the other's users.
    """
    generator, user = torch.Generator().manual_seed(seed), user.unique(return_inverse=True)[1]
    halves = [(user % 2 == half).nonzero()[:, 0] for half in (0, 1)]
    if min(map(len, halves)) < MIN_CASES // 2:
        return None
    case, candidate = _join_features(batch)
    standardizers = Standardizer.from_features(case), Standardizer.from_features(candidate)
    case, candidate = standardizers[0](case), standardizers[1](candidate)
    batch_size = max(MIN_BATCH_SIZE, min(BATCH_CANDIDATES // labels.shape[1], len(labels) // 64))
    networks, out_of_fold = [], torch.empty_like(mixed)
    for training, held_out in (halves, halves[::-1]):
        # The output weights start at 0, so training starts from the gate's mixture.
        weights = [
            torch.randn(*rows, HIDDEN_WIDTH, generator=generator) / 4
            for rows in (case.shape[1:], candidate.shape[2:], ())
        ]
        weights += [torch.zeros(HIDDEN_WIDTH), torch.zeros(candidate.shape[2])]
        network = Reranker(*standardizers, weights).to(case.device).requires_grad_()
        step_count = min(max(EPOCH_COUNT * len(training) // batch_size, MIN_STEPS), MAX_STEPS)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        batches = training[
            torch.randint(len(training), (step_count, batch_size), generator=generator).to(case.device)
        ]
        for step, rows in enumerate(batches):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / step_count)
            optimizer.zero_grad()
            loss(
                mixed[rows] + network.apply_layers(case[rows], candidate[rows]), labels[rows]
            ).mean().backward()
            optimizer.step()
        networks.append(list(network.requires_grad_(False).parameters()))
        out_of_fold[held_out] = network.apply_layers(case[held_out], candidate[held_out])

    def compute_gain_bound(factor: float) -> float:
        gains = loss(mixed, labels) - loss(mixed + factor * out_of_fold, labels)
        user_gains = gains.new_zeros(int(user.max()) + 1).index_put_((user,), gains, accumulate=True)
        return float(user_gains.sum() - STANDARD_ERRORS * user_gains.std() * len(user_gains) ** 0.5)

    if not (factor := max(SHRINKAGE_FACTORS, key=compute_gain_bound)):
        return None
    *hidden, output, linear = zip(*networks, strict=True)
    outputs = torch.cat(output) * factor / 2, torch.add(*linear) * factor / 2
    return Reranker(*standardizers, [*(torch.cat(each, -1) for each in hidden), *outputs])


def _join_features(batch: CandidateBatch) -> tuple[Tensor, Tensor]:
    margins = batch.scores - batch.scores.amax(1, keepdim=True)
    return torch.cat([batch.gate_features, batch.case_features], 1), torch.cat(
        [batch.scores, margins, batch.candidate_features], 2
    )
