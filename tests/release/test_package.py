"""The package, installed into a new environment and run far from the checkout."""

import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import httpx2
import pytest

from headstart.client import Client
from tests.release.test_docs import ROOT, commands_in

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Holds an empty environment, and a repository with the checkout's files as they are now."""
    folder = tmp_path_factory.mktemp("release")
    venv.create(folder / "env", with_pip=True)
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "clone" / name)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test"
    subprocess.run(commit, shell=True, cwd=folder / "clone", check=True)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "./clone"], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder / "env")


def assert_serves_the_dashboard(url):
    page = httpx2.get(url, trust_env=False).text
    files = {*re.findall(r"dashboard/[\w.]+", page), "dashboard/watchlist.js", "dashboard/lightweight_charts.js"}
    assert len(files) > 5
    assert all(httpx2.get(f"{url}/{file}", trust_env=False).is_success for file in files)


def test_the_wheel_alone_adds_one_package_and_runs_a_gateway_without_torch(place, shell, redis_url):
    shell.use(place / "env" / "bin", place / "data")
    shell.run(f"pip install -q {next(place.glob('*.whl'))}")
    (site,) = (place / "env").glob("lib/*/site-packages")
    installed = next(site.glob("headstart-*.dist-info")).joinpath("RECORD").read_text().splitlines()
    tops = {Path(line).parts[0].partition("-")[0] for line in installed if "/bin/headstart" not in line}
    assert (tops, (site / "torch").exists(), (site / "headstart" / "py.typed").exists()) == ({"headstart"}, False, True)
    shell.start(f"headstart gateway --redis {redis_url}", "ready at")
    assert_serves_the_dashboard(shell.url)
    assert shell.run("python -c 'from headstart.client import Client; print(Client().sessions())'") == "[]\n"
    assert '"close":2' in shell.run("printf 'date,close\\n2024-03-01,2\\n' | headstart read - --symbol A")
    for command in ("serve", "demo", "bench latency", f"calibrate {__file__}"):
        assert "[worker]" in shell.run(f"headstart {command}", status=1)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_serve_run(place, shell, source):
    shell.use(place / "env" / "bin", place / "data")
    # Without a host, pip 23 takes the URL for a path.
    sources = {
        "wheel": f"{next(place.glob('*.whl'))}[demo]",
        "git": f"headstart[demo] @ git+file://localhost{place}/clone",
    }
    shell.run(f"pip uninstall -qy headstart && pip install -q '{sources[source]}'")
    demo = shell.start("headstart demo --serve --days 3", "until Ctrl-C")
    assert_serves_the_dashboard(shell.url)
    with Client(shell.url) as client:
        # A standing query is answered before the first bar too, as of no time.
        dated = (event for event in client.events("NASDAQ") if event.kind == "answer" and event.as_of)
        flowing = (event for event in dated if event.as_of.year == 2015)
        assert len({next(flowing).version for _ in range(6)}) > 1
        assert client.session("NASDAQ").gate.certificate.risk == 0.05
    shell.stop(demo)
    server = shell.start("headstart serve", "ready at")
    assert_serves_the_dashboard(shell.url)
    chat = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 5, "temperature": 0}
    assert "Hello" in httpx2.post(f"{shell.url}/v1/chat/completions", json=chat, trust_env=False, timeout=99).text
    assert shell.stop(server) == 0


def test_the_docs_commands_install_it_and_the_demo_certifies_the_trend(place, shell):
    """All but `make test`, which is what CI runs before this."""
    shell.use(place / "env" / "bin", place / "data")
    shell.variables["HEADSTART_DAYS"], output = "11", ""
    for page in ("README.md", "docs/tutorial.md"):
        for command in (each for each in commands_in(page, installing=True) if not each.startswith("make test")):
            output += shell.run(f"cd {place / 'clone' if command.startswith('pip') else ROOT} && {command}")
    assert re.search(r"Successfully installed .*\bheadstart-", output)
    assert "certified   fast" in output
    assert "2018-12-31 SP500     2506.85" in output
    assert "The gate fired on 22 of 22 queries. 22 answers matched" in output
    assert re.search(r"\nbad +unverified +[\d.]+ +Lender warns of a loss", output)
    assert all(f"\n{name} " in output for name in ("fast", "fall-through", "cold"))
