"""`teach-judge`: makes the lesson by which PARSE keeps drafts."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, progress
from headstart.cli.lesson_report import print_report
from headstart.cli.lessons import refuse_if_worse
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings

if TYPE_CHECKING:
    from headstart.cli.stored import Stored

risk = option(
    "--risk", type=options.RISK, default=0.05, help="Certify that at most this share of kept drafts is wrong."
)


@click.command("teach-judge")
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@option("--draft-model", metavar="ID_OR_DIR", required=True, help="The model whose drafts are judged.")
@risk
@option("--max-tokens", type=click.IntRange(1, 512), default=256, help="Bound each draft.")
@options.replace_better
@options.model
@options.stored
def teach_judge(
    files: tuple[Path, ...], risk: float, max_tokens: int, replace: bool, stored: "Stored", **model: Any
) -> None:
    """Teach --model to judge drafts, from a file of prompts. A draft is right if it says what --model would have.

    A run that is interrupted takes up where it stopped.
    """
    options.need_engine()
    from headstart.engine.model.loader import load_model
    from headstart.ingest.files.labelled_text import read_prompts
    from headstart.lessons.stored import lessons
    from headstart.lessons.teaching import draft_judge

    requests = read_prompts(files, note)
    draft_judge.check_enough(len(requests), risk)
    lessons.folder(stored.data_dir, stored.tenant).mkdir(parents=True, exist_ok=True)
    note("Loading the models")
    home = lessons.home(stored.data_dir, stored.tenant)
    judge = draft_judge.teach(load_model(ModelSettings(**model)), requests, risk, max_tokens, home, progress)
    print_report(judge)
    if judge.certificate.threshold is None:
        raise click.ClickException("a judge with no certificate keeps no draft: add prompts, or raise --risk")
    if not replace:
        in_use = [each for each in stored.own(lessons.listed) if (each.key, each.drafter) == (judge.key, judge.drafter)]
        refuse_if_worse(stored, judge, in_use)
    click.echo(f"\nLesson: {stored.own(lessons.save, judge, {})}")
