"""Inputs and tables for the notebooks' toy examples."""

import pandas as pd
import torch
from torch import Tensor

from seqrec_lib import Log, read_log
from seqrec_lib.data.splits import Split, split_log
from seqrec_lib.models.neural.losses import BUILT_IN_LOSSES, LOSSES


def build_toy_log(*histories: str) -> Log:
    """Return a log from histories of space-separated item ids, such as "a b c"."""
    events = [(user, item) for user, history in enumerate(histories) for item in history.split()]
    return read_log(pd.DataFrame(events, columns=["user", "item"]))


def tabulate_protocol(log: Log, protocol: str) -> pd.DataFrame:
    return tabulate_targets(split_log(log, protocol))


def tabulate_targets(split: Split) -> pd.DataFrame:
    """Return a row per target, with the item ids of its query."""
    items, queries = split.train.items, split.queries
    prefixes = [queries.log.item[queries.starts[index] : queries.ends[index]] for index in split.query]
    targets = [items[item] if item >= 0 else "(unknown)" for item in split.item]
    return pd.DataFrame({"query": [" ".join(items[prefix]) for prefix in prefixes], "target": targets})


def tabulate_loss_gradients(negatives: Tensor, scores: Tensor) -> pd.DataFrame:
    """Return each loss's negated gradient at each target score in `scores`, with fixed `negatives`."""
    positive, negative = scores.clone().requires_grad_(), negatives.expand(len(scores), -1)
    negative_mask, tables = torch.ones_like(negative, dtype=torch.bool), []
    for name in BUILT_IN_LOSSES:
        (gradient,) = torch.autograd.grad(
            LOSSES[name].function(positive, negative, negative_mask).sum(), positive
        )
        tables.append(pd.DataFrame({"loss": name, "target's score": scores, "push": -gradient}))
    return pd.concat(tables).assign(data="made-up scores")
