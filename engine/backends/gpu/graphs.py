"""Captures a step as a CUDA graph."""

from collections.abc import Callable

import torch

Replay = Callable[[], torch.Tensor]
Capture = Callable[[Replay], Replay]


class GraphCapture:
    """Its graphs share their memory, so one's result holds only until another is replayed."""

    def __init__(self) -> None:
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, step: Replay) -> Replay:
        # A first run compiles the kernels and makes the libraries' workspaces, which a capture may not do.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            step()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream, which a capture that fails does not.
        with torch.cuda.stream(self._stream), torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
            result = step()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay
