import os
import subprocess
import sys

import pytest

from headstart.infra.process import cores, limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Makes control groups on a machine of 64 cores, and gives the environment that `share_cores` then leaves."""

    def shared(groups, files, **environment):
        for name, text in {"mine": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        with monkeypatch.context() as patch:
            patch.setattr(limits, "MY_GROUPS", tmp_path / "mine")
            patch.setattr(limits, "CONTROL_GROUPS", tmp_path)
            patch.setattr(os, "sysconf", lambda _: 64)
            patch.setattr(os, "sched_getaffinity", lambda _: range(64))
            patch.setattr(os, "environ", environment)
            cores.share_cores()
        return environment

    return shared


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, "2"),
        ("0::/", {"cpu.max": "50000 100000"}, "1"),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "12800000 100000"}, None),
        ("0::/pod/one", {"pod/cpu.max": "250000 100000", "pod/one/cpu.max": "800000 100000"}, "3"),
        ("4:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "4"),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_threads_follow_the_quota(container, groups, files, threads):
    assert container(groups, files).get("OMP_NUM_THREADS") == threads


def test_the_users_own_settings_stand(container):
    given = {"OMP_NUM_THREADS": "7", "OMP_WAIT_POLICY": "active"}
    assert container("0::/", {"cpu.max": "200000 100000"}, **given) == given
    assert container("0::/", {"cpu.max": "max 100000"}, GOMP_SPINCOUNT="9") == cores.SHORT_SPINS | {
        "GOMP_SPINCOUNT": "9"
    }


def test_the_command_line_sets_the_spins_before_numpy_loads():
    script = """
import os, sys
sys.addaudithook(lambda event, given: event == "import" and given[0] == "numpy" and print(os.environ["GOMP_SPINCOUNT"]))
import headstart.cli.main, numpy
"""
    plain = {name: value for name, value in os.environ.items() if name not in cores.SHORT_SPINS}
    printed = subprocess.check_output([sys.executable, "-c", script], env=plain, text=True)
    assert printed.split()[0] == cores.SHORT_SPINS["GOMP_SPINCOUNT"]
