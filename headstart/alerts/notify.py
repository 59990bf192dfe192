"""Sends text to people through Apprise, to the services and the hosts that the operator has allowed and no other."""

import asyncio
import importlib
import logging
import re
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from smtplib import SMTPResponseException
from threading import Thread
from typing import Any, NamedTuple

from headstart.alerts import webhooks
from headstart.alerts.messages import text_of
from headstart.schemas.errors import Forbidden, InvalidInput, Unavailable
from headstart.schemas.notify import OWN_HOSTS, SCHEMES, SERVICE_NAMED, service_of

# Apprise does not pass on a reply's Retry-After. The services count requests by the second or by the minute.
REFUSED_SECONDS = 30


class _Service(NamedTuple):
    plugin: str
    """Its module in `apprise.plugins`, and its class."""
    example: str
    options: str
    """Those that a URL may have. The others read the server's files, call other hosts, or turn text into markup."""
    targets: str = ""
    """The plugin's list of them. A URL has one, or the retry for one would be a repeat for the others."""
    markdown: bool = False
    gone: tuple[int, ...] = (410,)


_SERVICES = {
    "slack": _Service("slack.NotifySlack", "slack://T000/B000/TOKEN", "mode to token", "channels", True, (404, 410)),
    "discord": _Service("discord.NotifyDiscord", "discord://ID/TOKEN", "botname ping thread", "", True, (404, 410)),
    "telegram": _Service("telegram.NotifyTelegram", "tgram://BOT_TOKEN/CHAT_ID", "silent thread to topic", "targets"),
    "teams": _Service(
        "workflows.NotifyWorkflows",
        "workflows://HOST/WORKFLOW/SIGNATURE",
        "api-version pa route sig sp sv tenantid ver",
        markdown=True,
    ),
    "ntfy": _Service("ntfy.NotifyNtfy", "ntfy://TOPIC", "auth click mode priority tags to token xtags", "topics"),
    "email": _Service(
        "email.NotifyEmail",
        "mailtos://USER:PASSWORD@DOMAIN?to=ADDRESS",
        "from mode name pass reply smtp to user",
        "targets",
    ),
}

# Their messages repeat tokens and URLs.
logging.getLogger("apprise").disabled = True
logging.getLogger("urllib3.connection").disabled = True


def allowed_service(given: str) -> str:
    """Checks a value of `--allow-notify`, and gives its service."""
    if service := SERVICE_NAMED.get(given.lower().removesuffix("://")):
        return service
    raise InvalidInput(f"give one of {', '.join(schemes[0] for schemes in SCHEMES.values())}")


class Notifier:
    """One URL's way to its service. Making it takes a thread, since the first imports Apprise."""

    def __init__(self, url: str) -> None:
        self._name = str(service_of(url))
        self._service = _SERVICES[self._name]
        self._plugin = _plugin_of(url, self._name, self._service)
        self._own_host = _own_host(self._name, self._plugin)

    def check_allowed(self, services: Collection[str], hosts: Collection[str]) -> None:
        if self._name not in services:
            flag = f"--allow-notify {SCHEMES[self._name][0]}"
            raise Forbidden(f"notify: the operator has not allowed {self._name}: start with {flag}")
        if self._own_host:
            webhooks.check_allowed(f"http://{self._own_host}", hosts, "notify")

    async def send(self, bodies: Sequence[str]) -> None:
        """Sends one message for all. Apprise blocks, and a receiver that hangs must not keep the process alive."""
        sent = Future[None]()

        def send() -> None:
            try:
                self._send(bodies)
                sent.set_result(None)
            except Exception as error:
                sent.set_exception(error)

        sent.set_running_or_notify_cancel()
        Thread(target=send, name=f"notify {self._name}", daemon=True).start()
        await asyncio.wrap_future(sent)

    def _send(self, bodies: Sequence[str]) -> None:
        title, body = text_of(bodies, markdown=self._service.markdown)
        failure = self._plugin.logger = _Failure()
        try:
            if self._plugin.notify(body, title if self._name in ("email", "ntfy") else "", body_format="text"):
                return
        except Exception as error:
            failure.cause = webhooks.cause_of(error)
        receiver = self._own_host or self._name
        if failure.status in self._service.gone:
            raise webhooks.Gone(f"{receiver} replied with status {failure.status}")
        if failure.cause:
            raise Unavailable(f"cannot send to {receiver}: {failure.cause}")
        why = f"replied with status {failure.status}" if failure.status >= 300 else "did not take the message"
        passing = failure.status >= 500 and self._name != "email"
        raise webhooks.Refused(f"{receiver} {why}", 0 if passing else REFUSED_SECONDS)


class _Failure(logging.Logger):
    """Stands in for a plugin's log, which is the only place where it says what went wrong."""

    def __init__(self) -> None:
        super().__init__("apprise", logging.WARNING)
        self.status = 0
        self.cause: str | None = None

    def handle(self, record: logging.LogRecord) -> None:
        if status := re.search(r"error=(\d{3})", record.getMessage()):
            self.status = int(status[1])
        elif isinstance(error := sys.exception(), SMTPResponseException):
            self.status = error.smtp_code
        elif error:
            self.cause = webhooks.cause_of(error)


def _plugin_of(url: str, name: str, service: _Service) -> Any:
    """Imports only the one plugin. Apprise's own search imports over a hundred, and its errors repeat the URL."""
    from apprise import AppriseAsset

    module, _, kind = service.plugin.partition(".")
    plugin = getattr(importlib.import_module(f"apprise.plugins.{module}"), kind)
    unreadable = InvalidInput(f"notify: this is no valid URL for {name}, which looks like {service.example}")
    try:
        parse = plugin.parse_native_url if url.lower().startswith("https:") else plugin.parse_url
        parts = parse(url.replace("/#", "/%23"))
        options = {*parts["qsd"], *parts["qsd+"], *parts["qsd-"], *parts["qsd:"]}
    except Exception:
        raise unreadable from None
    if not options <= set(service.options.split()):
        raise InvalidInput(f"notify: a URL for {name} can have only these options: {service.options}")
    asset = AppriseAsset(app_id="headstart", image_url_mask="", image_url_logo="")
    try:
        made = plugin(**parts | {"asset": asset, "format": "text", "redirect": False, "rto": webhooks.REPLY_SECONDS})
    except Exception:
        raise unreadable from None
    if service.targets and len(getattr(made, service.targets)) != 1:
        raise InvalidInput(f"notify: give each chat, topic or address a URL of its own, as in {service.example}")
    return made


def _own_host(name: str, plugin: Any) -> str | None:
    """Gives the HOST:PORT that the URL has the server call, unless it is a known service's."""
    if name == "email":
        from apprise.plugins.email.templates import EMAIL_TEMPLATES

        host, port = plugin.smtp_host, plugin.port
        known = any(host == provider.get("smtp_host") for _, _, provider in EMAIL_TEMPLATES)
    elif name == "teams" or (name == "ntfy" and plugin.mode == "private"):
        host, port = plugin.host, plugin.port or (443 if plugin.secure or name == "teams" else 80)
        known = port == 443 and re.fullmatch(OWN_HOSTS[name], host.lower()) is not None
    else:
        return None
    try:
        # Of anything but a plain host, two parsers could read two.
        return None if known else webhooks.allowed_host(f"{host}:{port}")
    except InvalidInput:
        raise InvalidInput(f"notify: this URL for {name} has no valid host") from None
