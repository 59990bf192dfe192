"""`lessons`: lists, shows, removes and carries lessons and calibrations."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headstart.cli import options
from headstart.cli.display import one_line, print_json, table
from headstart.cli.lesson_report import claim, print_report
from headstart.schemas.errors import InvalidInput, NotFound, UnreadableState

if TYPE_CHECKING:
    from headstart.cli.stored import Stored
    from headstart.schemas.calibration import Calibration
    from headstart.schemas.lessons import FeedRecord, Lesson

CALIBRATION_FILE = "calibration.json"
MAX_UNPACKED_BYTES = 2**30


@click.group()
def lessons() -> None:
    """Manage lessons and calibrations. An ID can be cut short, as long as it names only one."""


@lessons.command("list")
@options.as_json
@options.stored
def list_lessons(as_json: bool, stored: "Stored") -> None:
    """List them, with the state of their certificates."""
    from headstart.lessons.stored import audits
    from headstart.schemas.lessons import Lesson

    withdrawn = stored.table(audits.WITHDRAWN)
    rows = []
    for name, each in _all(stored).items():
        certificate = each.certificate
        taught = each if isinstance(each, Lesson) else None
        status = (
            "not certified" if not certificate or certificate.threshold is None else f"{certificate.risk * 100:g}% risk"
        )
        if taught and taught.about == "headline" and not taught.by_choice:
            status = "not checked on a feed"
        rows.append(
            {
                "id": name,
                "kind": "lesson" if taught else "calibration",
                "about": taught.about if taught else "window",
                "question": one_line(taught.question) if taught else "the trend" if "-" not in name else None,
                "right": f"{taught.report.right.rate:.1%}" if taught else None,
                "certificate": "withdrawn" if audits.withdrawal(each, withdrawn) else status,
                "model": each.model,
                "created": f"{each.created:%Y-%m-%d %H:%M}",
            }
        )
    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        table(list(rows[0]), [list(row.values()) for row in rows])
    else:
        click.echo(f"There are none in {stored.data_dir}: run `headstart teach` or `headstart calibrate`.")


@lessons.command()
@click.argument("name", metavar="ID")
@options.as_json
@options.stored
def show(name: str, as_json: bool, stored: "Stored") -> None:
    """Print a lesson's report, or a calibration's certificate, and what the audit has found."""
    from headstart.lessons.stored import audits
    from headstart.lessons.stored.questions import LABELS
    from headstart.schemas.base import restored
    from headstart.schemas.lessons import Lesson
    from headstart.sessions.answers.audit import Evidence

    found = _named(stored, name)
    if as_json:
        return click.echo(found.model_dump_json())
    if isinstance(found, Lesson):
        options.need_engine()
        print_report(found)
        click.echo(f"\nFeedback is kept on {len(stored.table(LABELS.format(found.question_id)))} example(s).")
    else:
        click.echo(f"A calibration of {found.model}, on {found.windows} windows. {claim(found)}")
    evidence = restored(Evidence, stored.table(audits.EVIDENCE).get(audits.key_of(found), "{}"), "its audit")
    marks = [row.endswith("wrong") for row in stored.table(audits.MARKS.format(audits.key_of(found))).values()]
    checked, wrong = evidence.audits + len(marks), evidence.errors + sum(marks)
    click.echo(f"The audit has checked {checked} certified answer(s), and {wrong} were wrong.")
    if reason := withdrawal(stored, found):
        click.echo(f"The certificate is withdrawn: {reason}.")
    return None


@lessons.command()
@click.argument("name", metavar="ID")
@options.stored
def remove(name: str, stored: "Stored") -> None:
    """Remove one. Servers go back to unverified answers within seconds. Its feedback stays.

    One that is damaged needs its whole ID, which is the name in the warning about it.
    """
    from headstart.lessons.stored import calibrations, lessons

    taught = stored.own(lessons.names)
    if name not in taught | stored.own(calibrations.names):
        name = _id_of(_named(stored, name))
    if name in taught:
        stored.own(lessons.remove, name)
    elif name in stored.own(calibrations.names):
        stored.own(calibrations.remove, name)
    elif _named(stored, name) is calibrations.shipped():
        raise InvalidInput(f"calibration {name} is part of headstart: `headstart calibrate` makes one in its place")
    else:
        raise InvalidInput(f"every tenant shares {name}: remove it with no --tenant")
    click.echo(f"Removed {name}.")


@lessons.command()
@click.argument("name", metavar="ID")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.stored
def export(name: str, file: Path, stored: "Stored") -> None:
    """Write one to a new zip file. A lesson's holds its worst mistakes, and so a few of its texts."""
    from headstart.lessons.stored import lessons
    from headstart.schemas.lessons import LESSON_FILE, Lesson

    found = _named(stored, name)
    # The audit stays behind, so its finding goes along.
    found = found.model_copy(update={"withdrawn": withdrawal(stored, found)})
    description = found.model_dump_json(indent=2).encode()
    files = {CALIBRATION_FILE: description}
    if isinstance(found, Lesson):
        files = {LESSON_FILE: description, **stored.own(lessons.files_of, found)}
    with zipfile.ZipFile(file, "x", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    click.echo(f"Wrote {_id_of(found)} to {file}.")


@lessons.command("import")
@click.argument("file", type=options.FILE)
@options.stored
def import_lesson(file: Path, stored: "Stored") -> None:
    """Add one that was exported. It replaces any for the same question, model and profile."""
    from headstart.lessons.stored import calibrations, lessons
    from headstart.schemas.base import restored
    from headstart.schemas.calibration import Calibration
    from headstart.schemas.lessons import FILES, LESSON_FILE, Lesson

    try:
        with zipfile.ZipFile(file) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InvalidInput(f"{file} holds more than {MAX_UNPACKED_BYTES >> 30} GiB, which no lesson does")
            members = {each.rpartition("/")[2]: each for each in archive.namelist()}
            files = {
                name: archive.read(members[name]) for name in (CALIBRATION_FILE, LESSON_FILE, *FILES) if name in members
            }
        if LESSON_FILE in files:
            lesson = restored(Lesson, files.pop(LESSON_FILE), "its description")
            own = lesson.model_copy(update={"format": Lesson.model_fields["format"].default})
            path = stored.own(lessons.save, own, lessons.check(lesson, files))
        elif CALIBRATION_FILE in files:
            calibration = restored(Calibration, files[CALIBRATION_FILE], "its calibration")
            if not calibration.key.replace("-", "").isalnum():
                raise UnreadableState("its key is damaged")
            path = stored.own(calibrations.save, calibration)
        else:
            raise UnreadableState(f"it holds neither {LESSON_FILE} nor {CALIBRATION_FILE}")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnreadableState) as error:
        raise InvalidInput(f"cannot import {file}: {error}") from None
    click.echo(f"Imported {path}.")


def withdrawal(stored: "Stored", found: "Lesson | Calibration") -> str | None:
    """Says why its certificate no longer holds, by an audit or by a check on the feed."""
    from headstart.lessons.stored import audits

    refuted = (reason for record in _records(stored, found) for reason in record.withdrawn.values())
    return audits.withdrawal(found, stored.table(audits.WITHDRAWN)) or next(refuted, None)


def refuse_if_worse(stored: "Stored", new: "Lesson | Calibration", in_use: "Iterable[Lesson | Calibration]") -> None:
    from headstart.lessons.rules.scoring import why_worse

    for old in in_use:
        checked = [choice for record in _records(stored, old) for choice in record.bounds]
        if (checked or not withdrawal(stored, old)) and (reason := why_worse(new, old, checked)):
            raise click.ClickException(f"the one in use stays, as {reason}. To replace it all the same, add --replace")


def _records(stored: "Stored", found: "Lesson | Calibration") -> "list[FeedRecord]":
    from headstart.lessons.stored import questions

    records = questions.records_in(stored.table(questions.RECORDS)).values()
    return [record for record in records if record.lesson_id == _id_of(found)]


def _id_of(found: "Lesson | Calibration") -> str:
    return getattr(found, "id", found.key)


def _all(stored: "Stored") -> "dict[str, Lesson | Calibration]":
    from headstart.lessons.stored import audits, calibrations, lessons

    fitted = calibrations.with_shipped(stored.own(calibrations.newest), stored.table(audits.EVIDENCE))
    return {**{each.id: each for each in stored.own(lessons.listed)}, **fitted}


def _named(stored: "Stored", name: str) -> "Lesson | Calibration":
    every = _all(stored)
    matching = [name] if name in every else [each for each in every if name and each.startswith(name)]
    if len(matching) != 1:
        raise NotFound(
            f"{len(matching) or 'no'} lessons or calibrations start with {name!r}: see `headstart lessons list`"
        )
    return every[matching[0]]
