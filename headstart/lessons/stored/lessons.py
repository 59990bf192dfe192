"""Where a tenant's lessons are kept: as folders in the data folder, and in the store for workers elsewhere."""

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
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.errors import UnreadableState
from headstart.schemas.lessons import FILES, LESSON_FILE, Lesson

TABLE, FILES_TABLE = "lessons", "lesson-files:{}"

Files = Mapping[str, bytes]


def home(data_dir: Path, tenant: str) -> Path:
    return data_dir if tenant == DEFAULT_TENANT else data_dir / "tenants" / tenant


def folder(data_dir: Path, tenant: str = DEFAULT_TENANT) -> Path:
    return home(data_dir, tenant) / "lessons"


def hashes(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in FILES if name in files}


def check(lesson: Lesson, files: Files) -> Files:
    if lesson.head:
        return {}
    if not set(FILES) <= files.keys() or hashes(files) != lesson.files:
        raise UnreadableState("its files are missing, or are not the ones that were certified")
    return files


async def save(lesson: Lesson, files: Files, data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> Path:
    """A worker never sees half a lesson. The one that it replaces goes only once it is in place."""
    path, description = folder(data_dir, tenant) / lesson.id, lesson.model_dump_json(indent=2)
    _write_whole(path, {**files, LESSON_FILE: description.encode()})
    if store and files:
        encoded = {name: base64.b64encode(files[name]).decode() for name in FILES}
        await store.of_tenant(tenant).put(FILES_TABLE.format(lesson.id), encoded)
    if store:
        await store.of_tenant(tenant).put(TABLE, {lesson.id: description})
    for other in await _own(data_dir, store, tenant):
        if other.key == lesson.key and other.id != lesson.id:
            await remove(other.id, data_dir, store, tenant)
    return path


async def remove(name: str, data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> None:
    if (path := folder(data_dir, tenant) / name).exists():
        (path / LESSON_FILE).unlink(missing_ok=True)
        shutil.rmtree(path)
    if store:
        await store.of_tenant(tenant).delete(TABLE, [name])
        await store.of_tenant(tenant).delete(FILES_TABLE.format(name), FILES)


async def names(data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> set[str]:
    """Lists the names under which a tenant's own lessons are kept, whether or not they can be read."""
    rows = await store.of_tenant(tenant).table(TABLE) if store else {}
    paths = folder(data_dir, tenant).glob(f"*/{LESSON_FILE}")
    return {*filter(str.isalnum, rows), *(path.parent.name for path in paths)}


async def listed(data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> list[Lesson]:
    """Lists the lessons that can be read, oldest first. Those of format 2 serve every tenant that lacks its own."""
    own = await _own(data_dir, store, tenant)
    if tenant == DEFAULT_TENANT:
        return own
    taken = {each.question_id for each in own}
    shared = await _own(data_dir, store, DEFAULT_TENANT)
    return [*(each for each in shared if each.format == 2 and each.question_id not in taken), *own]


def stamp(lesson: Lesson, data_dir: Path, tenant: str = DEFAULT_TENANT) -> object:
    """Gives something that changes when the lesson's files do, without reading them."""
    found = {}
    for owner in _owners(lesson, tenant):
        for name in FILES:
            with suppress(OSError):
                status = (folder(data_dir, owner) / lesson.id / name).stat()
                found[owner, name] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


async def files_of(lesson: Lesson, data_dir: Path, store: Store | None, tenant: str = DEFAULT_TENANT) -> Files:
    """Reads and hashes on a thread, since the files can have many megabytes."""

    def from_folder(path: Path) -> Files:
        return check(lesson, {name: read_or_empty(path / name) for name in FILES})

    def from_rows(rows: Mapping[str, str]) -> Files:
        return check(lesson, {name: _decoded(row) for name, row in rows.items()})

    for owner in _owners(lesson, tenant):
        with suppress(UnreadableState):
            return await asyncio.to_thread(from_folder, folder(data_dir, owner) / lesson.id)
        with suppress(UnreadableState):
            rows = await store.of_tenant(owner).table(FILES_TABLE.format(lesson.id)) if store else {}
            return await asyncio.to_thread(from_rows, rows)
    return check(lesson, {})


def _owners(lesson: Lesson, tenant: str) -> list[str]:
    return list(dict.fromkeys([tenant, DEFAULT_TENANT] if lesson.format == 2 else [tenant]))


async def _own(data_dir: Path, store: Store | None, tenant: str) -> list[Lesson]:
    rows = await store.of_tenant(tenant).table(TABLE) if store else {}
    copies = readable(Lesson, rows, folder(data_dir, tenant).glob(f"*/{LESSON_FILE}"))
    return sorted({copy.id: copy for copy in copies}.values(), key=lambda lesson: lesson.created)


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
