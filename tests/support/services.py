"""Slack, Discord, Telegram, Teams, ntfy and a mail server on loopback. They refuse what their docs say is refused."""

import email
import email.policy
import html
import json
import re
import socket
import ssl
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import trustme
from aiosmtpd.controller import Controller

from headstart.local.processes import free_port
from tests.support.api import eventually

TOKEN = "s3cr3tT0ken"


def slack(path, body):
    text = body.get("text") or "".join(each.get("text", "") for each in body.get("attachments", ()))
    if path != f"/slack/T1/B1/{TOKEN}":
        return 404, "no_service", None
    # Whatever stands between angle brackets is a mention or a link.
    assert not re.search("<.*>", text)
    return (200, "ok", html.unescape(text)) if text else (400, "no_text", None)


def discord(path, body):
    if path != f"/discord/123/{TOKEN}":
        return 404, '{"message": "Unknown Webhook", "code": 10015}', None
    if not 0 < len(body.get("content", "")) <= 2000:
        return 400, '{"message": "Invalid Form Body", "code": 50035}', None
    return 204, "", body["content"]


def telegram(path, body):
    if path != f"/telegram/bot123:{TOKEN}/sendMessage":
        return 401, '{"ok": false, "description": "Unauthorized"}', None
    try:
        parsed = ElementTree.fromstring(f"<text>{body['text']}</text>")
    except ElementTree.ParseError:
        return 400, '{"ok": false, "description": "Bad Request: can\'t parse entities"}', None
    assert body["parse_mode"] == "HTML"
    assert not len(parsed)
    if body["chat_id"] != 42 or not 0 < len(parsed.text or "") <= 4096:
        return 400, '{"ok": false, "description": "Bad Request"}', None
    return 200, '{"ok": true}', parsed.text


def teams(path, body):
    if f"sig={TOKEN}" not in path:
        return 401, "", None
    (card,) = (each["content"] for each in body["attachments"])
    assert "entities" not in card["msteams"]
    return (413, "", None) if len(json.dumps(body)) > 28_000 else (202, "", card["body"][-1]["text"])


def ntfy(_, body):
    if not re.fullmatch(r"[-\w]{1,64}", body["topic"]) or len(body["message"].encode()) > 4096:
        return 400, '{"code": 40009, "http": 400, "error": "invalid request"}', None
    return 200, "{}", body["message"]


class Services:
    def __init__(self):
        self.read = defaultdict(list)
        """The texts that each service has shown to people."""
        self.requests = []
        self.replies = []
        """Statuses and headers to give first."""
        self.urls = {}
        self.hosts = ()

    async def until_read(self, service, count=1):
        await eventually(lambda: len(self.read[service]) >= count)
        return self.read[service]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if not address.startswith("desk@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        if max(map(len, envelope.content.splitlines())) > 998:
            return "500 line too long"
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        assert message.get_content_type() == "text/plain"
        self.subject = message["subject"]
        self.read["email"].append(message.get_content().strip())
        return "250 OK"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        services, body = self.server.services, json.loads(self.rfile.read(int(self.headers["content-length"])))
        by_path = {"slack": slack, "discord": discord, "telegram": telegram, "workflows": teams, "": ntfy}
        service = by_path[self.path.split("/")[1]]
        services.requests.append(service.__name__)
        headers, reply = {}, ""
        if services.replies:
            status, headers = services.replies.pop(0)
        else:
            status, reply, text = service(self.path, body)
            services.read[service.__name__] += [text] if text else []
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@contextmanager
def _http(services, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.services = services
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def mocked(monkeypatch):
    """Points Apprise at the mocks. No name but loopback's can be looked up meanwhile."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), host
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(socket, "getfqdn", lambda *_: "localhost")
    monkeypatch.setenv("no_proxy", "*")
    services, authority, tls = Services(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ExitStack() as stack:
        plain, secure = stack.enter_context(_http(services)), stack.enter_context(_http(services, tls))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", stack.enter_context(authority.cert_pem.tempfile()))
        mail = Controller(services, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
        mail.start()
        stack.callback(mail.stop)
        for name in ("webhook_url", "webhook_gov_url", "workflow_url", "workflow_trigger_url", "api_url"):
            monkeypatch.setattr(f"apprise.plugins.slack.NotifySlack.{name}", f"http://{plain}/slack")
        monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"http://{plain}/discord")
        monkeypatch.setattr("apprise.plugins.telegram.NotifyTelegram.notify_url", f"http://{plain}/telegram/bot")
        monkeypatch.setattr("apprise.plugins.ntfy.NotifyNtfy.cloud_notify_url", f"http://{plain}")
        monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
        services.hosts = plain, secure, f"127.0.0.1:{mail.port}"
        services.urls = {
            "slack": f"slack://T1/B1/{TOKEN}",
            "discord": f"discord://123/{TOKEN}",
            "telegram": f"tgram://123:{TOKEN}/42",
            "teams": f"workflows://{secure}/flow/{TOKEN}",
            "ntfy": f"ntfy://{TOKEN}",
            "email": f"mailto://127.0.0.1:{mail.port}?from={TOKEN}@desk.test&to=desk@desk.test",
        }
        yield services
