import asyncio
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import trustme

from headstart.alerts import webhooks
from headstart.schemas.errors import InvalidInput, Unavailable
from tests.support.receiver import SECRET, receiving

BODY = '{"name": "é"}'


async def post(url):
    async with webhooks.posting(url, [webhooks.receiver_of(url)]) as send:
        await send(SECRET, "msg_1", BODY)


@pytest.fixture
def names(monkeypatch):
    """Takes the place of the name server. Each name has a function that gives its addresses."""
    known = {"127.0.0.1": lambda: ["127.0.0.1"]}

    def look_up(host, port, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port)) for address in known[host]()]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


async def test_a_name_that_gets_no_answer_holds_up_no_other_work(names):
    over = threading.Event()

    def silence():
        over.wait()
        raise socket.gaierror(socket.EAI_AGAIN, "no answer")

    names |= {"silent.test": silence, "desk.test": lambda: ["127.0.0.1"]}
    async with receiving() as receiver:
        # More than the loop's own pool has threads.
        stalled = [asyncio.create_task(post(f"http://silent.test:{receiver.port}")) for _ in range(33)]
        try:
            await asyncio.sleep(0.05)
            async with asyncio.timeout(webhooks.REPLY_SECONDS - 1):
                await post(f"http://desk.test:{receiver.port}/a?b=c#d")
                await asyncio.to_thread(int)
        finally:
            over.set()
        errors = await asyncio.gather(*stalled, return_exceptions=True)
    assert {str(each) for each in errors} == {
        f"cannot post to silent.test:{receiver.port}: its name could not be resolved"
    }
    (got,) = receiver.received
    assert (got.path, got.headers["host"], got.verify()) == ("/a?b=c", f"desk.test:{receiver.port}", {"name": "é"})


async def test_retry_after_is_seconds_or_a_date_within_a_limit():
    soon = format_datetime(datetime.now(UTC) + timedelta(minutes=30), usegmt=True)
    async with receiving() as receiver:
        receiver.status_of = lambda _: 503
        for given, seconds in [("7", 7), (soon, 1800), ("1e99", 3600), ("nan", 0), ("-1", 0), ("soon", 0)]:
            receiver.more_headers = f"Retry-After: {given}\r\n"
            with pytest.raises(webhooks.Refused) as refused:
                await post(receiver.url)
            assert refused.value.wait_seconds == pytest.approx(seconds, rel=0.2)


def test_a_chats_url_is_pointed_to_notify():
    with pytest.raises(InvalidInput, match="--notify"):
        webhooks.check_allowed("https://hooks.slack.com/services/T/B/C", ["hooks.slack.com"])


async def test_https_needs_a_trusted_certificate_for_the_name(names, monkeypatch):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("desk.test").configure_cert(serving)
    names |= dict.fromkeys(("desk.test", "other.test"), lambda: ["127.0.0.1"])
    async with receiving(serving) as receiver:
        with pytest.raises(Unavailable, match=r"TLS failed \(unable to get local issuer"):
            await post(f"https://desk.test:{receiver.port}")
        with authority.cert_pem.tempfile() as path:
            monkeypatch.setenv("SSL_CERT_FILE", path)
            monkeypatch.setattr(webhooks, "_tls_context", webhooks._tls_context.__wrapped__)
            with pytest.raises(Unavailable, match="Hostname mismatch"):
                await post(f"https://other.test:{receiver.port}")
            await post(f"https://desk.test:{receiver.port}")
    assert len(receiver.received) == 1


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nthanks", None),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", None),
        (b"HTTP/1.1 200 OK\r\n\r\n" + bytes(4 * webhooks.BODY_BYTES), None),
        (b"", "RemoteProtocolError"),
        (b"private words\r\n\r\n", "RemoteProtocolError"),
    ],
    ids=["old", "cut short", "long", "none", "no HTTP"],
)
async def test_only_a_replys_status_counts(reply, error):
    async def serve(reader, writer):
        await reader.readuntil(BODY.encode())
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (outcome,) = await asyncio.gather(post(f"http://{host}"), return_exceptions=True)
    assert (outcome and str(outcome)) == (error and f"cannot post to {host}: {error}")
