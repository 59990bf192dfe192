"""With a GPU, these tests run on it, in graphs. Without one, Triton's interpreter runs the same kernels on the CPU."""

import pytest
import torch

from headstart.engine.backends.gpu.graphs import GraphCapture

pytest.importorskip("triton")
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a CUDA GPU")


def new_capture():
    return GraphCapture() if ON_GPU else lambda step: step
