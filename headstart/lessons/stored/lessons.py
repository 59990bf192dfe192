"""Where lessons are kept: as folders in the data folder, and in the store for workers elsewhere."""

import asyncio
import base64
import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headstart.infra.store.base import Store
from headstart.lessons.stored.stored_files import read_or_empty, readable
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import FILES, LESSON_FILE, Lesson

TABLE, FILES_TABLE, FEEDBACK_TABLE = "lessons", "lesson-files:{}", "feedback:{}"

Files = Mapping[str, bytes]


def folder(data_dir: Path) -> Path:
    return data_dir / "lessons"


def path_of(lesson: Lesson, data_dir: Path) -> Path:
    return folder(data_dir) / lesson.id


def hashes(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in FILES}


def check(lesson: Lesson, files: Files) -> Files:
    if not set(FILES) <= files.keys() or hashes(files) != lesson.files:
        raise UnreadableState("its files are missing, or are not the ones that were certified")
    return files


async def save(lesson: Lesson, files: Files, data_dir: Path, store: Store | None) -> Path:
    """A worker never sees half a lesson. The one that it replaces goes only once it is in place."""
    path, description = path_of(lesson, data_dir), lesson.model_dump_json(indent=2)
    _write_whole(path, {**files, LESSON_FILE: description.encode()})
    if store:
        await store.root.put(FILES_TABLE.format(lesson.id), {n: base64.b64encode(files[n]).decode() for n in FILES})
        await store.root.put(TABLE, {lesson.id: description})
    for other in await listed(data_dir, store):
        if other.key == lesson.key and other.id != lesson.id:
            await remove(other.id, data_dir, store)
    return path


async def remove(name: str, data_dir: Path, store: Store | None) -> None:
    if (path := folder(data_dir) / name).exists():
        (path / LESSON_FILE).unlink(missing_ok=True)
        shutil.rmtree(path)
    if store:
        await store.root.delete(TABLE, [name])
        await store.root.delete(FILES_TABLE.format(name), FILES)


async def names(data_dir: Path, store: Store | None) -> set[str]:
    """Lists the names under which lessons are kept, whether or not they can be read."""
    rows = await store.root.table(TABLE) if store else {}
    return {*filter(str.isalnum, rows), *(path.parent.name for path in folder(data_dir).glob(f"*/{LESSON_FILE}"))}


async def listed(data_dir: Path, store: Store | None) -> list[Lesson]:
    """Lists the lessons whose descriptions can be read, oldest first."""
    rows = await store.root.table(TABLE) if store else {}
    copies = readable(Lesson, rows, folder(data_dir).glob(f"*/{LESSON_FILE}"))
    return sorted({copy.id: copy for copy in copies}.values(), key=lambda lesson: lesson.created)


def stamp(lesson: Lesson, data_dir: Path) -> object:
    """Gives something that changes when the lesson's files do, without reading them."""
    found = {}
    for name in FILES:
        with suppress(OSError):
            status = (path_of(lesson, data_dir) / name).stat()
            found[name] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


async def files_of(lesson: Lesson, data_dir: Path, store: Store | None) -> Files:
    """Reads and hashes on a thread, since the files can have many megabytes."""
    path = path_of(lesson, data_dir)
    try:
        return await asyncio.to_thread(lambda: check(lesson, {name: read_or_empty(path / name) for name in FILES}))
    except UnreadableState:
        if not store:
            raise
    rows = await store.root.table(FILES_TABLE.format(lesson.id))
    return await asyncio.to_thread(lambda: check(lesson, {name: _decoded(row) for name, row in rows.items()}))


def _decoded(row: str) -> bytes:
    try:
        return base64.b64decode(row)
    except ValueError:
        return b""  # reported as damaged


def _write_whole(path: Path, files: Files) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, suffix=".partial") as partial:
        (built := Path(partial, "lesson")).mkdir()
        for name, content in files.items():
            (built / name).write_bytes(content)
        shutil.rmtree(path, ignore_errors=True)
        built.rename(path)
