"""The sample files agree with the tutorial, and the sample receiver takes only what is signed."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx2
from standardwebhooks import Webhook

from headstart.infra.settings_files import read_config, read_standing
from headstart.schemas.questions import Registration

ROOT = Path(__file__).parents[1]
DESK = ROOT / "examples" / "desk"
SECRET, OTHER = (f"whsec_{letter * 32}" for letter in "AB")


def test_the_page_and_the_files_say_the_same():
    page, config = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), read_config(DESK / "headstart.toml")
    assert config.standing == {"news": Registration(starter="sentiment").query, **read_standing(DESK / "standing.toml")}
    assert f"'{config.alerts['bad-drop'].when}'" in page
    assert "headstart standing add '*' news --starter sentiment" in page


def test_the_receiver_prints_a_signed_alert_once(tmp_path):
    (file := tmp_path / "secret").write_text(f"{SECRET}\n")
    command = sys.executable, DESK / "receiver.py", file, "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            url = receiver.stdout.readline().split()[-1]

            def post(secret, name):
                body, now = f'{{"name": "{name}"}}', datetime.now(UTC)
                headers = {"webhook-id": name, "webhook-timestamp": str(int(now.timestamp()))}
                headers["webhook-signature"] = Webhook(secret).sign(name, now, body)
                return httpx2.post(url, content=body, headers=headers, trust_env=False).status_code

            assert [post(OTHER, "forged"), post(SECRET, "drop"), post(SECRET, "drop")] == [401, 204, 204]
        finally:
            receiver.terminate()
        assert receiver.stdout.read() == 'Verified: {\n  "name": "drop"\n}\n'
