"""`demo`: the main job from end to end, on real prices, with nothing to set up."""

import signal
import sys
import time
import webbrowser
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from headstart.cli import options
from headstart.cli.display import note, progress, table
from headstart.cli.labels import wait_until_prepared
from headstart.cli.options import option
from headstart.infra.settings import DEFAULT_PORT, ModelSettings
from headstart.local import sample_news

if TYPE_CHECKING:
    from headstart.client import Client
    from headstart.local.stopwatch import Stopwatch
    from headstart.schemas.records import Bar

NEWS_SESSION = "stocks"
SHOW_EVERY = 10
DAY_SECONDS = 0.7
ROW = "{:<11}{:<8}{:>9}{:>17}  {:<8}{:<12}{:<8}{:>5}{:>8}"


@click.command()
@options.model
@options.news_model
@options.data_dir
@option("--days", type=click.IntRange(1, 900), default=120, help="Stream the last so many trading days of 2018.")
@option("--serve", "stay_up", is_flag=True, help="Open the dashboard, and keep prices flowing until Ctrl-C.")
@option("--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, help="With --serve.")
def demo(data_dir: Path, days: int, stay_up: bool, port: int, news_model: str | None, **model: Any) -> None:
    """Stream real S&P 500 and NASDAQ prices through a model, judge some news, and show the answers."""
    from headstart.local import index_history
    from headstart.local.processes import local_server, model_flags
    from headstart.local.stopwatch import Stopwatch

    options.need_engine()
    # A folder of its own keeps the demo away from the user's sessions and calibrations.
    flags = ["--data-dir", str(folder := data_dir / "demo"), *model_flags(ModelSettings(**model))]
    # The last run's question about news would have its model loaded before the first answer.
    for file in folder.glob("store.sqlite*"):
        file.unlink()
    _, later = index_history.split()
    note("1/3 Starting a server")
    with local_server(
        ["serve", *flags, *([f"--news-model={news_model}"] if news_model else [])], port if stay_up else None
    ) as server:
        note(f"\n2/3 Streaming {days} trading days, and asking for the trend after every bar\n")
        client = options.Server(server.url).connect()
        if stay_up:
            note(f"The dashboard is at {server.url}\n")
            if sys.stdout.isatty():
                webbrowser.open(server.url)
        with closing(Stopwatch(server.url)) as stopwatch:
            tally = _stream(client, stopwatch, later, days)
            _sum_up(tally, stopwatch)
        note("\n3/3 Teaching a larger model to judge news, from starter examples that are model-labelled")
        _judge_news(client, later[-1])
        if stay_up:
            note(f"\nReplaying {later[0].time.year} to {later[-1].time.year} until Ctrl-C. See {server.url}")
            # So that the server ends with us.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                _keep_flowing(client, later)


def _judge_news(client: "Client", last: "Bar") -> None:
    client.put_session(NEWS_SESSION)
    wait_until_prepared(client, added := client.put_question("news", starter="sentiment", sessions=[NEWS_SESSION]))
    rows = []
    for minute, text in enumerate(sample_news.UNSEEN):
        client.push(NEWS_SESSION, [{"time": last.time + timedelta(minutes=minute), "text": text}])
        answer = client.ask(NEWS_SESSION, added.question, choices=added.choices or (), about="headline")
        rows.append((answer.answer, answer.basis, f"{answer.gap:.1f}", text))
    click.echo(f"\n{added.question} These headlines are invented, and none is among its examples:\n")
    table(("answer", "basis", "gap", "headline"), rows)
    click.echo("\nThey are unverified: only labels from your own feed certify an answer. See `headstart label`.")


def _stream(client: "Client", stopwatch: "Stopwatch", bars: "Sequence[Bar]", days: int) -> Counter[str]:
    from headstart.lessons.rules import history
    from headstart.schemas.profile import Profile, Speculation
    from headstart.schemas.queries import Query
    from headstart.sessions.answers import rules
    from headstart.sessions.prompt import figures

    # With nothing cached or promoted, a fall-through really runs the model.
    profile = Profile(speculation=Speculation(cache=False, promoted=0))
    series = history.by_symbol(bars)
    for symbol, its_own in series.items():
        client.put_session(symbol, profile)
        client.push(symbol, its_own[:-days])
    tally = Counter[str]()
    click.echo(
        ROW.format("day", "index", "close", f"{profile.window}-day change", "answer", "basis", "path", "gap", "ms")
    )
    with progress("Streaming", days, "days") as advance:
        for to_come in reversed(range(days)):
            for symbol, its_own in series.items():
                seen = its_own[: len(its_own) - to_come]
                client.wait_until_ready(symbol, client.push(symbol, seen[-1:]).version)
                answer, milliseconds = stopwatch.ask(symbol, Query())
                label = rules.label("trend", seen, profile)
                truth = "unchanged" if label is None else profile.trend_choices[label]
                tally.update(
                    ["asked", answer.path, answer.basis, truth, *(["right"] if answer.answer == truth else [])]
                )
                stopwatch.record(answer.path, milliseconds)
                shown = to_come % SHOW_EVERY == 0 or to_come == days - 1
                if shown and (change := figures.measure("change", seen, profile)):
                    prices = (str(seen[-1].time.date()), symbol, f"{seen[-1].close:.2f}", f"{change.value:+.2f}%")
                    said = answer.answer, answer.basis, answer.path, f"{answer.gap:.1f}", f"{milliseconds:.2f}"
                    tqdm.write(ROW.format(*prices, *said) + ("" if answer.answer == truth else "  wrong"))
                    for slower in (Query(mode="exact"), Query(mode="cold")):
                        answer, milliseconds = stopwatch.ask(symbol, slower)
                        stopwatch.record(answer.path, milliseconds)
            advance()
    return tally


def _keep_flowing(client: "Client", bars: "Sequence[Bar]") -> None:
    from headstart.lessons.rules import history

    series = history.by_symbol(bars)
    for symbol in series:
        window = client.put_session(symbol).profile.window
        client.put_standing(symbol, "change", expression=f"roc(close, {window - 1})")
    while True:
        for symbol, its_own in series.items():
            # A full window would drop the earlier years as late. The session stays, with what the user added to it.
            client.remove_records(symbol, since=its_own[0].time)
            client.push(symbol, its_own[:window])
        for day in zip(*(its_own[window:] for its_own in series.values()), strict=False):
            for symbol, bar in zip(series, day, strict=True):
                client.push(symbol, [bar])
            time.sleep(DAY_SECONDS)


def _sum_up(tally: Counter[str], stopwatch: "Stopwatch") -> None:
    asked = tally["asked"]
    click.echo(
        f"\nThe gate fired on {tally['fast']} of {asked} queries. {tally['right']} answers matched the prices; "
        f"always giving the commoner answer would have matched {max(tally['up'], tally['down'])}.\n"
    )
    if not tally["certified"]:
        click.echo(
            "None is certified: the shipped calibration is for a CPU's default model. See `headstart calibrate`.\n"
        )
    paths = {
        "fast": ("fast", "reads the answer that was computed ahead"),
        "resume": ("fall-through", "runs the question's tokens on the live cache"),
        "cold": ("cold", "runs the summary and the question, as a prefix cache would"),
    }
    timed = stopwatch.latencies()
    rows = [
        (name, f"{timed[path].p50_ms:.2f}", timed[path].samples, what)
        for path, (name, what) in paths.items()
        if path in timed
    ]
    table(("path", "p50 ms", "samples", "over HTTP, it"), rows)
    click.echo(
        "\nAn answer describes the recent window, and is no forecast. "
        "A small model reads it off the summary line that headstart computes."
    )
