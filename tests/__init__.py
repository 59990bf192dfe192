import os

import torch

# Triton reads this when it is first imported, and then runs kernels on the CPU.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
