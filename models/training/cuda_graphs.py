"""CUDA graphs: a whole step is launched at once, where its few hundred kernels would each wait for Python."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from seqrank.models.training.dataloader import TrainBatch

WARM_UP = 3  # steps of a shape that run as they are, while the libraries set themselves up for it
MOST = 32


class CudaGraphs:
    def __init__(self, update: Callable[[TrainBatch], Tensor]) -> None:
        self._update, self._seen = update, Counter[object]()
        self._captured: dict[object, tuple[torch.cuda.CUDAGraph, TrainBatch, Tensor]] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, step: TrainBatch) -> Tensor:
        shape = tuple(each.shape for each in step.tensors())
        if shape not in self._captured:
            self._seen[shape] += 1
            if self._seen[shape] <= WARM_UP or len(self._captured) == MOST:
                return self._aside(step)
            graph, held = torch.cuda.CUDAGraph(), step.map(torch.clone)
            # The feed's threads go on copying to the device meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured[shape] = graph, held, self._update(held)
        graph, held, loss = self._captured[shape]
        torch._foreach_copy_(held.tensors(), step.tensors())
        graph.replay()
        return loss.clone()

    def _aside(self, step: TrainBatch) -> Tensor:
        """PyTorch asks for the warm-up to run on another stream than the default."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update(step)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss
