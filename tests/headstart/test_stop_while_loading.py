import subprocess
import sys

import pytest

# The hook stands for the abort, which comes only at times.
SERVER = """
import atexit, os, signal, sys, threading
from headstart.cli.main import main
from headstart.engine.model import loader

def load(*_):
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()

loader._load = load
atexit.register(os._exit, 3)
main(["serve", "--port", "0", "--data-dir", sys.argv[1], "--model", sys.argv[1]])
"""


@pytest.mark.slow
def test_a_server_that_is_stopped_while_its_model_loads_exits_cleanly(tmp_path):
    done = subprocess.run([sys.executable, "-c", SERVER, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr.split()[-1]) == (0, "stopped"), done.stderr
