"""A fusion's members as it uses them, and their calibration on validation events."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from seqrec_lib.data.catalogue import RatingScale
from seqrec_lib.data.splits import Split
from seqrec_lib.metrics.accuracy import score_targets
from seqrec_lib.models.calibration import Calibration
from seqrec_lib.training.protocols import Task

LONG_TERM, SHORT_TERM = 0, 1  # their indices among the members


class Member(NamedTuple):
    name: str
    head: Any
    log_smoothing: float | None
    calibration: Calibration | None = None  # of a preference head


class LabelledScores(NamedTuple):
    """Ratings in stars; or else targets, with label 1, and their sampled negatives, with label 0."""

    user: Tensor
    label: Tensor
    score: Tensor


def score_validation(head: Any, task: Task, validation: Split, device: torch.device) -> LabelledScores:
    rows, is_usable, user = (
        score_targets(head, task, validation, device),
        validation.is_usable,
        validation.user,
    )
    if task == "stars":
        star, rating = RatingScale.from_log(validation.train).star, cast(np.ndarray, validation.rating)
        columns = user[is_usable], rating[is_usable] / star, rows["predicted"].to_numpy()[is_usable] / star
    else:
        has_negative = is_usable & (validation.sampled_negative >= 0)
        columns = (
            np.append(user[is_usable], user[has_negative]),
            np.repeat([1.0, 0.0], [is_usable.sum(), has_negative.sum()]),
            np.append(rows["score"][is_usable], rows["sampled_negative"][has_negative]),
        )
    return LabelledScores(*(torch.tensor(each, dtype=torch.float64, device=device) for each in columns))
