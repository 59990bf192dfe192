"""What is wrong with the GPU: one that has failed for good."""

import logging

import torch

log = logging.getLogger(__name__)


class DeviceLost(SystemExit):
    """No pass can succeed in this process again.

    It is no `Exception`, so nothing takes it for the failure of one pass. It ends the thread that steps the engine:
    a worker then fails its health check and hands its sessions over, and a command exits with the message.
    """


def check_not_lost(device: torch.device) -> None:
    """After a fatal CUDA error, such as an illegal address, every later call fails too. After any other, none does."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        lost = DeviceLost(f"the GPU has failed, and only a restart will help: {cause}")
        log.exception("%s", lost)
        raise lost from error
