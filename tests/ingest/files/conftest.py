import pytest

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files


class Reader:
    def __init__(self, folder):
        self._folder, self._notes = folder, []

    def save(self, content, name="SPY.csv"):
        (self._folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self._folder / name

    def paths(self, *paths, **hints):
        self._notes = []
        return list(read_files(paths, Hints(**hints), self._notes.append)[0].records())

    def __call__(self, content, name="SPY.csv", **hints):
        return self.paths(self.save(content, name), **hints)

    def column(self, field, content, **hints):
        return [record.get(field) for record in self(content, **hints)]

    @property
    def said(self):
        return "\n".join(self._notes)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("files"))
