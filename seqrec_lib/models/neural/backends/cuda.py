"""Runs a training step as one CUDA graph. Its hundreds of small kernels otherwise wait for their launches.

A graph replays the kernels that one call launched, on the same memory. So a step must keep its shapes,
write only to persistent buffers, take changing numbers as tensors, and never read a value on the host.
"""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqrec_lib.models.neural.backends.reference import Dropout, ReferenceBackend

WARMUP_STEP_COUNT = 2
FIXED_POINT_SCALE = 2.0**44  # gradients up to 500,000 fit into int64, in steps far below EPSILON
HOST_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEX_OPERATIONS = {torch.ops.aten.index, torch.ops.aten.index_put, torch.ops.aten.index_put_}


class HostTransferDetector(TorchDispatchMode):
    """Lists the operations that move data between host and device, which a graph cannot hold."""

    def __init__(self) -> None:
        super().__init__()
        self.transfers: list[str] = []

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = operation(*arguments, **keywords or {})
        if operation.overloadpacket in INDEX_OPERATIONS:  # these read a value only for a boolean index
            reads_value = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            reads_value = not HOST_READ_TAGS.isdisjoint(operation.tags)
        is_copy = operation.overloadpacket in (torch.ops.aten._to_copy, torch.ops.aten.copy_)
        devices = {each.device for each in tree_leaves((arguments, result)) if isinstance(each, Tensor)}
        if reads_value or (is_copy and len(devices) > 1) or operation is torch.ops.aten.lift_fresh.default:
            self.transfers.append(str(operation))
        return result


class CapturedStep:
    """Runs `step` eagerly during warm-up, captures it once, and from then on replays the graph.

    Warm-up calls are real updates, so eager and captured training take the same steps.
    """

    def __init__(self, step: Callable[..., None], generator: torch.Generator) -> None:
        self.step, self.generator, self.call_count = step, generator, 0
        self.inputs: list[Tensor] = []
        self.replay: Callable[[], None] | None = None

    def __call__(self, *arguments: Tensor | float) -> None:
        self.call_count += 1
        self.inputs = self.inputs or [
            torch.as_tensor(x, device=self.generator.device).clone() for x in arguments
        ]
        for buffer, value in zip(self.inputs, arguments, strict=True):
            buffer.copy_(value) if isinstance(value, Tensor) else buffer.fill_(value)
        run_step = partial(self.step, *self.inputs)
        if self.replay is None and self.call_count <= WARMUP_STEP_COUNT:
            with HostTransferDetector() as detector:
                self.warm_up(run_step)
            if detector.transfers:
                self._fall_back(run_step, f"{detector.transfers[0]} moves data between host and device")
            return
        try:
            self.replay = self.replay or self.capture_graph(run_step)
        except RuntimeError as error:  # a failed capture has run no kernel
            self._fall_back(run_step, f"its capture failed: {error}")
        cast(Callable[[], None], self.replay)()

    def _fall_back(self, run_step: Callable[[], None], cause: str) -> None:
        warnings.warn(
            f"The training step runs without a CUDA graph, and so slower, because {cause}.", stacklevel=3
        )
        self.replay = run_step

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.generator.device)

    def warm_up(self, run_step: Callable[[], None]) -> None:
        current_stream = torch.cuda.current_stream(self.generator.device)
        self.stream.wait_stream(current_stream)
        with torch.cuda.stream(self.stream):
            run_step()
        current_stream.wait_stream(self.stream)

    def capture_graph(self, run_step: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.generator)
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            run_step()
        return graph.replay


class CudaBackend(ReferenceBackend):
    has_static_shapes = True

    def apply_gru_cell(self, gates: Tensor, state: Tensor, recurrent: Tensor) -> Tensor:
        """Use the one kernel that `torch.nn.GRUCell` uses on CUDA."""
        return torch.ops.aten._thnn_fused_gru_cell(gates, state @ recurrent, state)[0]

    def create_accumulator(self, weight: Tensor) -> Tensor:
        return torch.zeros_like(weight, dtype=torch.long)

    def sum_repeated_rows(self, accumulator: Tensor, rows: Tensor, gradient: Tensor) -> Tensor:
        """Sum in fixed point: atomic integer additions give one result in any order, and need no sort."""
        total = accumulator.index_add_(0, rows, (gradient * FIXED_POINT_SCALE).long())[rows]
        accumulator.index_fill_(0, rows, 0)
        return total * (1 / FIXED_POINT_SCALE)

    def create_dropout(
        self, rate: float, max_size: int, generator: torch.Generator, rng: np.random.Generator
    ) -> Dropout:
        """Draw masks on the device, because an offset drawn on the host would be frozen into the graph."""
        return lambda values: (
            values * torch.empty_like(values).bernoulli_(1 - rate, generator=generator).div_(1 - rate)
        )

    def prepare_step(self, step: Callable[..., None], generator: torch.Generator) -> Callable[..., None]:
        return CapturedStep(step, generator)
