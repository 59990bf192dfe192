"""Times the dashboard against a server with the tests' tiny model. docs/figures.md has the method.

python -m tests.query_gateway.dashboard.speed [--redis]
"""

import asyncio
import itertools
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from playwright.async_api import expect

from headstart.local.processes import local_redis, local_server
from tests.query_gateway.dashboard.browser import chromium
from tests.support.api import calling, path
from tests.support.data import record, records
from tests.support.models import save_tiny_model

SYMBOLS, BARS_A_SECOND, SECONDS, LOADS = [f"S{number}" for number in range(1000)], 200, 15, 5
STANDING = {"week": "roc(close, 5)", "above": "close > sma(close, 20)"}
# Resolves in the frame after the first row, with the milliseconds since the navigation began.
DRAWN = """() => new Promise((done) => {
  const look = () => requestAnimationFrame(
    document.querySelector(".grid tbody tr") ? () => done(performance.now()) : look);
  look();
})"""
# Scrolls up and down without a rest, and gives the milliseconds between frames.
FRAMES = """(seconds) => new Promise((done) => {
  const [grid, times] = [document.querySelector(".grid"), []];
  requestAnimationFrame(function frame(now) {
    times.push(now);
    grid.scrollTop = 3000 * (1 - Math.cos((now - times[0]) / 3000));
    if (now - times[0] < 1000 * seconds) return requestAnimationFrame(frame);
    done(times.slice(1).map((time, place) => time - times[place]));
  });
})"""


async def fill(api):
    for symbol in SYMBOLS:
        await api.ok("PUT", path(symbol), {})
        for name, expression in STANDING.items():
            await api.ok("PUT", path(symbol, "standing", name), {"expression": expression})
        await api.push(symbol, records(79), wait=False)
    await api.ready(SYMBOLS[-1])


async def feed(api):
    """Pushes one bar at a time, on schedule if the server keeps up. Gives the bars a second that it took."""
    started, numbers, pushed = time.perf_counter(), itertools.count(), []

    async def push_some():
        while (number := next(numbers)) < BARS_A_SECOND * SECONDS and time.perf_counter() < started + SECONDS:
            await asyncio.sleep(started + number / BARS_A_SECOND - time.perf_counter())
            bar = record(79 + number // len(SYMBOLS), 150 + number * 7919 % 3000 / 100)
            pushed.append(await api.push(SYMBOLS[number % len(SYMBOLS)], [bar], wait=False))

    await asyncio.gather(*(push_some() for _ in range(16)))
    return len(pushed) / (time.perf_counter() - started)


async def replay(page, api):
    """Answers the page's polls in the server's place, with its real rows at new prices. The server then rests."""
    whole, started, sent = await api.ok("GET", "/v1/watchlist"), time.perf_counter(), 0

    async def reply(request):
        nonlocal sent
        rows, due = [], (time.perf_counter() - started) * BARS_A_SECOND
        while sent < due:
            number, sent = sent, sent + 1
            row, move = whole["rows"][number * 7 % len(SYMBOLS)], number * 7919 % 600 / 100 - 3
            row |= {"closes": [*row["closes"][1:], row["closes"][-1] * (1 + move / 100)], "change": move}
            rows.append(row)
        await request.fulfill(json={"rows": rows, "complete": False, "cursor": whole["cursor"]})

    await page.route("**/v1/watchlist*", reply)


def show(what, frames):
    cuts = statistics.quantiles(frames, n=100)
    between = f"p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, longest {max(frames):.0f} ms"
    print(f"{what}: {len(frames) / SECONDS:.0f} frames a second; between them {between}")


async def measure(server):
    async with calling(server.url) as api, chromium() as browser:
        await fill(api)
        drawn = []
        for _ in range(LOADS):
            for context in browser.contexts:
                await context.close()
            page = await browser.new_page(viewport={"width": 1440, "height": 900})
            await page.goto(f"{server.url}/#sort=-change", wait_until="commit")
            drawn.append(await page.evaluate(DRAWN))
        await expect(page.locator("#count")).to_have_text("1,000 symbols.")
        print(f"First draw: {drawn[0]:.0f} ms, and later ones {statistics.median(drawn[1:]):.0f} ms")

        rate, frames = await asyncio.gather(feed(api), page.evaluate(FRAMES, SECONDS))
        show(f"Live, at {rate:.0f} bars a second", frames)
        await api.until_metric("headstart_sessions_behind", 0)
        await replay(page, api)
        show(f"Replayed, at {BARS_A_SECOND} rows a second", await page.evaluate(FRAMES, SECONDS))
        await page.unroute_all(behavior="wait")

        started = time.perf_counter()
        await api.ok("GET", "/v1/firings")
        print(f"The log of firings: {1000 * (time.perf_counter() - started):.0f} ms")

        await expect(page.locator("#connection")).to_have_text("Live")
        server.process.send_signal(signal.SIGSTOP)
        started = time.perf_counter()
        await page.get_by_text("Offline").wait_for()
        print(f"A hung server is shown after {time.perf_counter() - started:.1f} s")
        server.process.send_signal(signal.SIGCONT)


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = ["--model", save_tiny_model(folder / "tiny"), "--data-dir", folder, "--pool-mb", 200]
        if "--redis" in sys.argv:
            flags += ["--redis", stack.enter_context(local_redis(folder))]
        asyncio.run(measure(stack.enter_context(local_server(["serve", *flags]))))


if __name__ == "__main__":
    main()
