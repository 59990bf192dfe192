"""Turns a data folder and a Redis into text, and back, without any of headstart's code.

A lesson's weights are left out, and made again.
"""

import base64
import json
import sqlite3
from contextlib import closing

import redis

from tests.compatibility.tiny_lesson import WEIGHTS

# Leases, heartbeats and ready answers last seconds, and would be gone before a later release starts.
LASTING_SECONDS = 3600
_STAND_INS = {f"<{name}>": base64.b64encode(content).decode() for name, content in WEIGHTS.items()}


def dump_data_dir(data_dir, folder):
    """Leaves out caches, locks and reports."""
    for path in [
        *data_dir.glob("calibrations/*.json"),
        *data_dir.glob("lessons/*/*.json"),
        *data_dir.rglob("*.sqlite"),
    ]:
        copy = folder / path.relative_to(data_dir)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json":
            copy.write_bytes(path.read_bytes())
            continue
        with closing(sqlite3.connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            lines = [*database.iterdump(), f"PRAGMA user_version = {version};\n"]
        copy.with_suffix(".sql").write_text(_without_weights("\n".join(lines)))


def restore_data_dir(folder, data_dir, edit=str):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        copy = data_dir / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix != ".sql":
            copy.write_bytes(path.read_bytes())
            continue
        with closing(sqlite3.connect(copy.with_suffix(".sqlite"))) as database:
            database.executescript(_with_weights(edit(path.read_text())))
    for lesson in data_dir.glob("lessons/*"):
        for name, content in WEIGHTS.items():
            (lesson / name).write_bytes(content)


def dump_redis(url, path):
    commands = []
    with redis.Redis.from_url(url, decode_responses=True) as client:
        for key in sorted(client.keys()):
            if (seconds := client.ttl(key)) > LASTING_SECONDS:
                commands += [*_commands(client, key), ["EXPIRE", key, seconds]]
            elif seconds == -1 and not key.endswith(":workers"):
                commands += _commands(client, key)
    path.write_text(_without_weights("[\n" + ",\n".join(map(json.dumps, commands)) + "\n]\n"))


def restore_redis(path, url, edit=str):
    with redis.Redis.from_url(url) as client:
        for command in json.loads(_with_weights(edit(path.read_text()))):
            client.execute_command(*command)


def _without_weights(text):
    for stand_in, encoded in _STAND_INS.items():
        text = text.replace(encoded, stand_in)
    return text


def _with_weights(text):
    for stand_in, encoded in _STAND_INS.items():
        text = text.replace(stand_in, encoded)
    return text


def _commands(client, key):
    match client.type(key):
        case "string":
            return [["SET", key, client.get(key)]]
        case "hash":
            return [["HSET", key, *pair] for pair in sorted(client.hgetall(key).items())]
        case "set":
            return [["SADD", key, *sorted(client.smembers(key))]]
        case "zset":
            return [["ZADD", key, score, member] for member, score in client.zrange(key, 0, -1, withscores=True)]
        case "list":
            return [["RPUSH", key, *client.lrange(key, 0, -1)]]
        case "stream":
            return [["XADD", key, number, *sum(fields.items(), ())] for number, fields in client.xrange(key)]
        case other:
            raise NotImplementedError(f"{key} is a {other}")
