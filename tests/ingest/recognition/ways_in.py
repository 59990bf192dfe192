"""Reads the same messages as a file, from Kafka and over HTTP."""

import json

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.kafka.messages import entries
from headstart.ingest.recognition.pushed import RecordBatch
from headstart.ingest.recognition.vendors import Passed
from headstart.schemas.records import kind_of


def from_file(path, **hints):
    return [kind_of(each)(**each) for each in read_files([path], Hints(**hints), len)[0].records()]


def as_file(messages, folder):
    (path := folder / "X.jsonl").write_text("\n".join(map(json.dumps, messages)))
    return from_file(path)


def on_kafka(messages, _folder, mapping=None):
    found = [each for message in messages for each in entries(b"X", json.dumps(message).encode(), mapping)]
    assert [each for each in found if isinstance(each, str)] == []
    return [each[1] for each in found if not isinstance(each, Passed)]


def over_http(messages, _folder):
    return [each for each in RecordBatch(records=messages).records if not isinstance(each, Passed)]


WAYS_IN = as_file, on_kafka, over_http
