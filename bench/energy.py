"""A GPU's energy counter, through NVML."""

from collections.abc import Callable

import pynvml


def energy_meter() -> Callable[[], float] | None:
    """Reads the joules that this machine's GPUs have used. None where there is no such counter."""
    try:
        pynvml.nvmlInit()
        boards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]

        def joules() -> float:
            return float(sum(map(pynvml.nvmlDeviceGetTotalEnergyConsumption, boards))) / 1000

        return joules if joules() else None
    except pynvml.NVMLError:
        return None
