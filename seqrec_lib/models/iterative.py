"""`IterativeModel`: a model with a trainer, which gets early stopping and checkpoints."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveInt

from seqrec_lib.data.log import Log
from seqrec_lib.models.base import Model
from seqrec_lib.models.registry import define_settings
from seqrec_lib.runtime.fingerprint import try_run_key
from seqrec_lib.training.checkpoints import iter_checkpointed
from seqrec_lib.training.protocols import Head, Task, Trainer, WarmStart


@define_settings
class IterativeModel(Model):
    """A subclass implements `create_trainer` in place of `fit_head`.

    Args:
        epochs: The epoch count. By default, each head stops at its best validation score.
        feedback: "implicit" fits only the preference head, and "ratings" only the stars head. By default,
            every head that the log allows is fitted.
    """

    epochs: PositiveInt | None = None
    feedback: Literal["implicit", "ratings"] | None = None

    def create_trainer(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Trainer:
        raise NotImplementedError

    def list_tasks(self, log: Log) -> list[Task]:
        if self.feedback == "ratings" and log.rating is None:
            raise ValueError(f"feedback is 'ratings', but {log.name} has no ratings.")
        if self.feedback == "implicit" or log.rating is None:
            return ["preference"]
        return ["stars"] if self.feedback == "ratings" else ["preference", "stars"]

    def get_fixed_epochs(self) -> int | None:
        return self.epochs

    def iter_heads(self, log: Log, task: Task, warm_start: WarmStart | None = None) -> Iterator[Head]:
        def compute_key() -> str | None:
            start = (
                [float(each.double().sum()) for each in warm_start.head.state_dict().values()]
                if warm_start
                else []
            )
            return try_run_key(iter_checkpointed, self, log, task, torch.get_num_threads(), start)

        create_trainer = partial(self.create_trainer, log, task, warm_start)
        return iter_checkpointed(
            create_trainer, partial(self.load_head, task), compute_key, self.torch_device
        )
