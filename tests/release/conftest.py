import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from headstart.local.processes import environment, free_port


class Shell:
    """Runs commands as a user would type them, in one folder and on a port of their own."""

    def __init__(self, folder, stack):
        self.folder, self._stack, port = folder, stack, free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.variables = environment() | {"HEADSTART_PORT": str(port), "HEADSTART_URL": self.url}
        self.variables.pop("PYTHONPATH", None)

    def use(self, bin_folder, data_dir):
        self.variables |= {"PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}", "HEADSTART_DATA_DIR": str(data_dir)}

    def run(self, command, status=0):
        result = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, f"{command}\n{result.stdout}\n{result.stderr}"
        return result.stdout if status == 0 else result.stderr

    def start(self, command, until):
        """For one that stays up. Returns once it has printed that."""
        with (log := self.folder / f"{time.monotonic_ns()}.log").open("w") as output:
            place = {"cwd": self.folder, "env": self.variables, "stdout": output, "stderr": output}
            process = subprocess.Popen(f"exec {command}", shell=True, start_new_session=True, **place)
        self._stack.callback(self.stop, process)
        while until not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        return process

    @staticmethod
    def stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        return process.wait(60)


@pytest.fixture
def shell(tmp_path):
    with ExitStack() as stack:
        yield Shell(tmp_path, stack)
