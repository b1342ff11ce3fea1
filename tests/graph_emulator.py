"""Emulates CUDA graphs on the CPU, so that capturability is tested without a GPU.

As in a real graph, capture changes no tensor, Python code runs once, Python numbers are frozen, and a replay
uses the memory that capture saw.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from seqrec_lib.models.neural.backends.cuda import CapturedStep, CudaBackend
from seqrec_lib.models.neural.backends.reference import ReferenceBackend


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.undo_log = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if operation.is_view or torch.Tag.inplace_view in operation.tags:  # these launch no kernel
            return operation(*arguments, **keywords)
        for index, parameter in enumerate(operation._schema.arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                written = arguments[index] if index < len(arguments) else keywords.get(parameter.name)
                self.undo_log += [(tensor.data, tensor.clone()) for tensor in list_tensors(written)]
        frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, keywords))
        result = operation(*arguments, **keywords)
        self.calls.append((operation, *frozen, [tensor.data for tensor in list_tensors(result)]))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, keywords, outputs in self.calls:
            for output, value in zip(outputs, list_tensors(operation(*arguments, **keywords)), strict=True):
                output.copy_(value)


class EmulatedStep(CapturedStep):
    capture_count = 0

    def warm_up(self, run_step):
        run_step()

    def capture_graph(self, run_step):
        generator_state = self.generator.get_state()
        with torch.random.fork_rng([]), EmulatedGraph() as graph:
            run_step()
        self.generator.set_state(generator_state)
        for tensor, value in reversed(graph.undo_log):
            tensor.copy_(value.data)
        EmulatedStep.capture_count += 1
        return graph.replay


class UncapturedBackend(CudaBackend):
    """The CUDA back end's arithmetic, run eagerly on any device."""

    def apply_gru_cell(self, gates, state, recurrent):
        backend = CudaBackend() if gates.is_cuda else ReferenceBackend()
        return backend.apply_gru_cell(gates, state, recurrent)

    def prepare_step(self, step, generator):
        return lambda *arguments: step(
            *(torch.as_tensor(each, device=generator.device) for each in arguments)
        )


class EmulatedBackend(UncapturedBackend):
    def prepare_step(self, step, generator):
        return EmulatedStep(step, generator)
