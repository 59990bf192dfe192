"""A download's progress, from a stand-in for the model hub on loopback."""

import hashlib
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from headstart.engine.model import files
from headstart.local.processes import local_server

MODEL = "someone/tiny"


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    class Files(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = Path(tiny, self.path.rpartition("/")[2])
            content = file.read_bytes() if "/resolve/" in self.path and file.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header(
                "ETag" if content else "X-Error-Code",
                hashlib.sha256(content).hexdigest() if content else "EntryNotFound",
            )
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HF_ENDPOINT", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", cache := str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        yield
        server.shutdown()


def test_a_server_logs_a_downloads_progress_and_can_tell_its_clients(hub, caplog, capsys):
    def look(record):
        told.append(files.download_of(MODEL))
        return True

    told = []
    caplog.set_level(logging.INFO, files.log.name)
    caplog.handler.addFilter(look)
    size = files.weight_files(MODEL)[0].stat().st_size
    caplog.handler.removeFilter(look)
    assert (told[0], told[-1], files.download_of(MODEL)) == ((0, size), (size, size), None)
    assert f"downloading {MODEL}: 100%|" in caplog.messages[-1]
    assert MODEL not in capsys.readouterr().err


def test_a_command_with_no_terminal_prints_it(hub, caplog, capsys):
    caplog.set_level(logging.WARNING, files.log.name)
    files.weight_files(MODEL)
    assert f"downloading {MODEL}: 100%|" in capsys.readouterr().err


@pytest.mark.slow
def test_whoever_waits_for_a_child_server_sees_it(hub, tmp_path, capsys):
    with local_server(["serve", "--model", MODEL, "--pool-mb", 1, "--data-dir", tmp_path]):
        assert f"downloading {MODEL}: 100%|" in capsys.readouterr().err
