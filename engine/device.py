"""What is wrong with the GPU: one that torch cannot use, and one that has failed for good."""

import logging
import os

import torch

from headstart.infra.process import gpu

log = logging.getLogger(__name__)


class DeviceLost(SystemExit):
    """No pass can succeed in this process again.

    It is no `Exception`, so nothing takes it for the failure of one pass. It ends the thread that steps the engine:
    a worker then fails its health check and hands its sessions over, and a command exits with the message.
    """


def check_not_lost(device: torch.device) -> None:
    """Raises `DeviceLost` after a fatal CUDA error, such as an illegal address, which fails every later call."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        lost = DeviceLost(f"the GPU has failed, and only a restart will help: {cause}")
        log.exception("%s", lost)
        raise lost from error


def why_gpu_is_unused() -> str | None:
    """Says what to do about a GPU that torch cannot use. None if it can, if there is none, or if the user hid it."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not gpu.boards():
        return None
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return (
        f"there is a GPU that torch cannot use, so the model runs on the CPU. This torch is built {build}: "
        "update the driver, or install a build of torch for the CUDA version that `nvidia-smi` shows"
    )
