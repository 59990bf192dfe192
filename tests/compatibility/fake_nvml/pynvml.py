"""Stands in for NVML on a machine with one GPU."""

from types import SimpleNamespace


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return 1


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetMemoryInfo(_board):
    return SimpleNamespace(used=1, total=8)


def nvmlDeviceGetPowerUsage(_board):
    return 1000
