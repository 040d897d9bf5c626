"""Runs a training step as a CUDA graph, which saves launching its few hundred kernels from Python."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from seqrank.models.training.dataloader import TrainBatch

WARM_UP_STEPS = 3  # eager steps for each batch shape before its graph is captured
MAX_GRAPHS = 32


class CudaGraphs:
    """Calls `update` through a graph that is captured once for each batch shape."""

    def __init__(self, update: Callable[[TrainBatch], Tensor]) -> None:
        self._update, self._seen = update, Counter[object]()
        self._captured: dict[object, tuple[torch.cuda.CUDAGraph, TrainBatch, Tensor]] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: TrainBatch) -> Tensor:
        shape = tuple(each.shape for each in batch.tensors())
        if shape not in self._captured:
            self._seen[shape] += 1
            if self._seen[shape] <= WARM_UP_STEPS or len(self._captured) == MAX_GRAPHS:
                return self._run_eagerly(batch)
            graph, static_batch = torch.cuda.CUDAGraph(), batch.map(torch.clone)
            # The data loader's threads go on copying to the device meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured[shape] = graph, static_batch, self._update(static_batch)
        graph, static_batch, loss = self._captured[shape]
        for target, source in zip(static_batch.tensors(), batch.tensors(), strict=True):
            target.copy_(source)
        graph.replay()
        return loss.clone()

    def _run_eagerly(self, batch: TrainBatch) -> Tensor:
        """Runs the update without a graph, on a side stream as PyTorch requires for the warm-up."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss
