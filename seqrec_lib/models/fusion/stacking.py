"""The tuned fusion, for ranking and for ratings:

h = Σ over members of gate(history) · score + reranker(history, item, scores)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.log import Queries
from seqrec_lib.data.splits import Split
from seqrec_lib.metrics.top_k import (
    BLOCK_PAIRS,
    RatingPredictor,
    Scorer,
    demote_seen_items,
    list_blocks,
    select_stable_top_k,
)
from seqrec_lib.models.calibration import Calibration, load_calibration, to_log_scores
from seqrec_lib.models.fusion.features import RecentEvents
from seqrec_lib.models.fusion.gate import CandidateBatch, Gate, fit_gate
from seqrec_lib.models.fusion.members import LONG_TERM, SHORT_TERM, Member
from seqrec_lib.models.fusion.reranker import Reranker, fit_reranker
from seqrec_lib.runtime.state import State, flatten_state, select_state, to_numpy

type Examples = tuple[CandidateBatch, Tensor, Tensor]  # with their labels and users

SHORTLIST_LENGTH = 100


@dataclass(frozen=True, eq=False)
class Stacker:
    """Without a gate, which needs validation cases, it returns the short-term member's scores."""

    item_features: np.ndarray
    demotes_seen: bool
    scale: RatingScale | None
    device: torch.device
    gate: Gate | None = None
    reranker: Reranker | None = None
    calibration: Calibration | None = None
    fixed_theta: float | None = None  # overrides the gate's θ

    def state_dict(self) -> State:
        return flatten_state(**{name: value for name, value in vars(self).items() if name != "device"})

    @classmethod
    def from_state(cls, state: State, scale: RatingScale | None, device: torch.device) -> Self:
        gate, reranker = select_state(state, "gate"), select_state(state, "reranker")
        return cls(
            to_numpy(state["item_features"]),
            bool(state["demotes_seen"]),
            scale,
            device,
            Gate.from_state(gate) if gate else None,
            Reranker.from_state(reranker) if reranker else None,
            load_calibration(state, "calibration"),
            float(state["fixed_theta"]) if "fixed_theta" in state else None,
        )

    @staticmethod
    def compute_loss(h: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def list_examples(self, members: list[Member], validation: Split) -> list[Examples]:
        raise NotImplementedError

    def encode_members(self, members: list[Member], queries: Queries) -> Scorer | RatingPredictor:
        raise NotImplementedError

    def fit_weights(
        self, members: list[Member], validation: Split, mixing: str, seed: int
    ) -> tuple[Self, float]:
        """Return a fitted copy and its mean θ. `members` must not have trained on the validation targets."""
        batches, *columns = zip(*self.list_examples(members, validation), strict=True)
        batch, (labels, user) = (
            CandidateBatch(*map(torch.cat, zip(*batches, strict=True))),
            map(torch.cat, columns),
        )
        if not len(labels):
            return self, 1.0
        gate, reranker = (
            fit_gate(batch, labels, self.compute_loss, self.scale is None, mixing != "constant"),
            None,
        )
        if mixing == "corrected":
            reranker = fit_reranker(batch, gate.mix_scores(batch), labels, user, self.compute_loss, seed)
        theta = 1 - float(gate.compute_shares(gate.standardizer(batch.gate_features))[:, LONG_TERM].mean())
        return replace(self, gate=gate, reranker=reranker), theta

    def describe_gate(self, members: list[Member]) -> dict[str, list[float]]:
        """Return, per feature of the gate, θ at one standard deviation below its mean and at one above."""
        if self.gate is None:
            return {}
        names = ["item popularity"] if self.scale else [f"{each.name} confidence" for each in members]
        unit = torch.eye(len(self.gate.weight), device=self.device)
        thetas = torch.stack([1 - self.gate.compute_shares(sign * unit)[:, LONG_TERM] for sign in (-1, 1)], 1)
        return dict(zip(["history length", "last pause", *names], thetas.tolist(), strict=True))

    @cached_property
    def item_feature_tensor(self) -> Tensor:
        return torch.as_tensor(self.item_features, device=self.device)


class RankingStacker(Stacker):
    """The gate mixes every item's scores. The reranker reorders the short-term member's shortlist."""

    @staticmethod
    def compute_loss(h: Tensor, labels: Tensor) -> Tensor:
        return -(h.log_softmax(1) * labels).sum(1)

    def fix_theta(self, theta: float) -> Self:
        return replace(self, fixed_theta=theta)

    def encode_members(self, members: list[Member], queries: Queries) -> Scorer:
        build_batch = self._prepare_batches(members, queries)

        def score_block(block: slice) -> Tensor:
            h = self._mix_scores(*build_batch(block))
            h = (demote_seen_items(h, queries, block) if self.demotes_seen else h).log_softmax(1)
            return self.calibration.apply(h) if self.calibration else h

        return score_block

    def compute_terms(self, members: list[Member], query: Queries) -> tuple[Tensor, float]:
        """For one query, return each member's term of h and then the correction [member + 1, item], and θ."""
        scores, shortlist, batch = self._prepare_batches(members, query)(slice(0, 1))
        weights, theta = self._compute_weights(batch)
        terms = torch.cat(scores) * weights.T
        return torch.cat([terms, self._mix_scores(scores, shortlist, batch) - terms.sum(0)]), float(theta)

    def list_examples(self, members: list[Member], validation: Split) -> list[Examples]:
        """Return the queries with a target on their shortlist. A query's labels sum to 1."""
        queries, examples, build_batch = (
            validation.queries,
            [],
            self._prepare_batches(members, validation.queries),
        )
        columns = validation.query, validation.item, queries.starts, queries.ends
        query, item, starts, ends = (torch.as_tensor(each, device=self.device) for each in columns)
        for block in list_blocks(queries, self.device):
            _, shortlist, batch = build_batch(block)
            targets = validation.slice_targets(block)
            row = query[targets] - block.start
            hits = (shortlist[row] == item[targets, None]).float()
            labels = torch.zeros_like(shortlist, dtype=hits.dtype).index_add_(0, row, hits)
            is_kept = labels.any(1) & (ends[block] > starts[block])
            labels = labels[is_kept] / labels[is_kept].sum(1, keepdim=True)
            examples.append(
                (CandidateBatch(*(each[is_kept] for each in batch)), labels, starts[block][is_kept])
            )
        return examples

    def _prepare_batches(
        self, members: list[Member], queries: Queries
    ) -> Callable[[slice], tuple[list[Tensor], Tensor, CandidateBatch]]:
        """Return a function from a block to the members' scores, the shortlists and their batch."""
        scorers = [(member.head.encode(queries), member.log_smoothing) for member in members]

        def build_batch(block: slice) -> tuple[list[Tensor], Tensor, CandidateBatch]:
            scores = [
                to_log_scores(scorer(block).float(), log_smoothing) for scorer, log_smoothing in scorers
            ]
            if self.demotes_seen:
                demote_seen_items(scores[SHORT_TERM], queries, block)
            shortlist = select_stable_top_k(scores[SHORT_TERM], SHORTLIST_LENGTH)[1]
            listed, recent = (
                torch.stack([each.gather(1, shortlist) for each in scores], 2),
                RecentEvents(queries, block, self.device),
            )
            features = self.item_feature_tensor[shortlist]
            if not self.demotes_seen:
                features = torch.cat([features, recent.compute_candidate_features(shortlist)], 2)
            gate_features = torch.cat([recent.compute_time_features(), listed.amax(1) - listed.mean(1)], 1)
            return (
                scores,
                shortlist,
                CandidateBatch(
                    listed, gate_features, recent.compute_repeat_features(self.item_features), features
                ),
            )

        return build_batch

    def _compute_weights(self, batch: CandidateBatch) -> tuple[Tensor, Tensor]:
        """Return the weights [case, member], and θ per case."""
        features, member_count = batch.gate_features, batch.scores.shape[2]
        if self.gate is None:
            theta = features.new_full((len(features), 1), 1 if self.fixed_theta is None else self.fixed_theta)
            return torch.cat([1 - theta, theta, *[0 * theta] * (member_count - 2)], 1), theta
        weights, shares = self.gate(features), self.gate.compute_shares(self.gate.standardizer(features))
        long_term, theta = shares[:, :SHORT_TERM], shares[:, SHORT_TERM:].sum(1, keepdim=True)
        if self.fixed_theta is None:
            return weights, theta
        weights[:, :SHORT_TERM] *= (1 - self.fixed_theta) / long_term
        weights[:, SHORT_TERM:] *= self.fixed_theta / theta
        return weights, torch.full_like(theta, self.fixed_theta)

    def _mix_scores(self, scores: list[Tensor], shortlist: Tensor, batch: CandidateBatch) -> Tensor:
        (weights, _), h = self._compute_weights(batch), torch.zeros_like(scores[0])
        for member_scores, weight in zip(scores, weights.T, strict=True):
            h.addcmul_(member_scores, weight[:, None])
        if self.reranker is not None and self.fixed_theta is None:  # it was fitted for the gate's θ
            before = h.gather(1, shortlist)
            after = (before + self.reranker(batch)).log_softmax(1)
            h.scatter_(
                1, shortlist, after + before.logsumexp(1, keepdim=True)
            )  # the shortlist keeps its total
        return h


class RatingStacker(Stacker):
    """A case is a history with one item. Its scores are ratings less the mean, in stars."""

    scale: RatingScale

    @staticmethod
    def compute_loss(h: Tensor, labels: Tensor) -> Tensor:
        return (h - labels).square().sum(1)

    def encode_members(self, members: list[Member], queries: Queries) -> RatingPredictor:
        predictors = [member.head.encode(queries) for member in members]

        def predict_pairs(query: np.ndarray, item: np.ndarray) -> Tensor:
            batch = self._build_batch(predictors, queries, query, item)
            h = batch.scores[:, :, SHORT_TERM] if self.gate is None else self.gate.mix_scores(batch)
            h = h if self.reranker is None else h + self.reranker(batch)
            return self.scale.mean + self.scale.star * h[:, 0]

        return predict_pairs

    def list_examples(self, members: list[Member], validation: Split) -> list[Examples]:
        predictors, usable = (
            [member.head.encode(validation.queries) for member in members],
            np.flatnonzero(validation.is_usable),
        )
        stars, examples = (
            (cast(np.ndarray, validation.rating)[:, None] - self.scale.mean) / self.scale.star,
            [],
        )
        for rows in np.split(usable, range(BLOCK_PAIRS, len(usable), BLOCK_PAIRS)):
            batch = self._build_batch(
                predictors, validation.queries, validation.query[rows], validation.item[rows]
            )
            labels, user = (
                torch.as_tensor(each[rows], device=self.device) for each in (stars, validation.user)
            )
            examples.append((batch, labels.float(), user))
        return examples

    def _build_batch(
        self, predictors: list[RatingPredictor], queries: Queries, query: np.ndarray, item: np.ndarray
    ) -> CandidateBatch:
        scale, (distinct, row) = self.scale, np.unique(query, return_inverse=True)
        ratings = (
            torch.stack([predict(query, item) for predict in predictors], 1)
            .float()
            .clamp(scale.low, scale.high)
        )
        recent, features = RecentEvents(queries, distinct, self.device), self.item_feature_tensor[item]
        gate_features = torch.cat(
            [recent.compute_time_features()[row], features[:, :1]], 1
        )  # a rare item is uncertain
        stars = ((ratings - scale.mean) / scale.star)[:, None]
        return CandidateBatch(
            stars, gate_features, recent.compute_rating_features(scale)[row], features[:, None]
        )
