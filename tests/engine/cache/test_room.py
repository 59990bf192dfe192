"""How large the pool may grow, on machines that the tests make up, and how many symbols are said to fit."""

import logging
import resource

import pytest
import torch

from headstart.engine.cache import room
from headstart.engine.cache.room import Room, default_cells
from headstart.infra.process import limits
from headstart.schemas.errors import UnusableModel

GIB, CELL = 2**30, 23_040
CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize(
    ("memory", "weights", "draft", "pool"),
    [(24, 0.25, None, 16), (12, 0.25, None, 6.75), (16, 3, 0.5, 6), (4, 0.25, None, 1), (None, 0.25, None, 1)],
)
def test_a_cpus_pool_has_a_share_of_the_memory_and_leaves_room_for_news(monkeypatch, memory, weights, draft, pool):
    monkeypatch.setattr(room, "memory_bytes", lambda: memory and memory * GIB)
    monkeypatch.setattr(room, "reserving_is_free", lambda: True)
    assert default_cells(CPU, CELL, weights * GIB, draft and draft * GIB) == pool * GIB // CELL


@pytest.mark.parametrize(
    ("limited", "overcommit", "pool"),
    [(None, 0, 16), (resource.RLIMIT_DATA, 0, 1), (resource.RLIMIT_AS, 0, 1), (None, 2, 1)],
)
def test_where_reserving_counts_as_using_the_pool_stays_small(monkeypatch, tmp_path, limited, overcommit, pool):
    (setting := tmp_path / "overcommit").write_text(f"{overcommit}\n")
    monkeypatch.setattr(limits, "OVERCOMMIT", setting)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: [12 * GIB if kind == limited else resource.RLIM_INFINITY])
    monkeypatch.setattr(room, "memory_bytes", lambda: 24 * GIB)
    assert default_cells(CPU, CELL, 0, None) == pool * GIB // CELL


def test_on_a_gpu_two_pools_share_what_the_draft_models_weights_leave(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1001, 9999))
    assert (default_cells(GPU, 1, 0, None), default_cells(GPU, 1, 0, 500)) == (700, 280)
    with pytest.raises(UnusableModel, match="no room for the draft model"):
        default_cells(GPU, 1, 0, 1001)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/slice/unit", {"slice/unit/memory.max": "max", "slice/memory.max": 5000}),
        ("4:memory:/docker/1234", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_a_containers_or_a_services_limit_counts_as_the_memory(monkeypatch, tmp_path, line, files):
    for name, content in {"mine": f"3:cpu,cpuacct:/\n{line}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "MY_GROUPS", tmp_path / "mine")
    monkeypatch.setattr(limits, "CONTROL_GROUPS", tmp_path)
    assert limits.memory_bytes() == 5000


def test_it_says_how_many_symbols_fit_as_soon_as_not_all_will(caplog):
    full = Room(10_000, 200 * 2**20)
    for symbol in range(100):
        full.expect(symbol, 100)
    assert (full.shortage, caplog.records) == (None, [])
    for symbol in range(100, 150):
        full.expect(symbol, 100)
    assert "about 100 of this worker's 150 symbols fit in its KV pool of 200 MB" in full.shortage
    assert "--pool-mb 331," in full.shortage
    assert [each.levelno for each in caplog.records] == [logging.WARNING] * 4
    for symbol in range(50):
        full.expect(symbol, 0)
    assert full.shortage is None
