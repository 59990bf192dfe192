"""What NVML says of this machine's GPUs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pynvml
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

GAUGES: dict[str, tuple[str, Callable[[Any], float]]] = {
    "memory_used_bytes": ("Memory in use, by any process.", lambda board: pynvml.nvmlDeviceGetMemoryInfo(board).used),
    "memory_total_bytes": ("All of its memory.", lambda board: pynvml.nvmlDeviceGetMemoryInfo(board).total),
    "power_watts": ("The board's draw.", lambda board: pynvml.nvmlDeviceGetPowerUsage(board) / 1000),
}


def boards() -> list[Any]:
    try:
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def energy_meter(board_id: str | None) -> Callable[[], float] | None:
    """Reads the joules that one GPU has used. None where there is no such counter."""
    if board_id is None:
        return None
    try:
        pynvml.nvmlInit()
        board = pynvml.nvmlDeviceGetHandleByUUID(board_id)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(board)
    except pynvml.NVMLError:
        return None
    return lambda: float(pynvml.nvmlDeviceGetTotalEnergyConsumption(board)) / 1000


class GpuMetrics(Collector):
    def __init__(self) -> None:
        self._boards = boards()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, (meaning, read) in GAUGES.items() if self._boards else ():
            family = GaugeMetricFamily(f"headstart_gpu_{name}", meaning, labels=["gpu"])
            for index, board in enumerate(self._boards):
                # Not every board reports everything.
                with suppress(pynvml.NVMLError):
                    family.add_metric([str(index)], read(board))
            yield family
