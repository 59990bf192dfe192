"""Alerts: conditions on a session that someone is told of when they turn true."""

import base64
import binascii
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, model_validator

from headstart.schemas.base import Name, Number, Schema, Time, absent, digest
from headstart.schemas.notify import CHANNEL, MAX_NOTIFY_URLS, MAX_URL_LENGTH, NotifyUrl, channels_of
from headstart.schemas.subscriptions import Topic

MAX_ALERTS = 1000
MAX_SESSIONS = 5000
MAX_COOLDOWN_SECONDS = 366 * 86_400
SECRET_PREFIX = "whsec_"
# As Standard Webhooks specifies.
SECRET_BYTES = range(24, 65)
# Format 2 kept no time. With this one, a backlog from the upgrade's downtime is still delivered.
UNDATED_AGE = timedelta(days=7)

CHANNELS = f"^(stream|topic|webhook|{CHANNEL})$"

Channel = Annotated[str, Field(pattern=CHANNELS)]


def _check_url(url: str) -> str:
    """Errors never repeat the URL, whose path may be a secret."""
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and not {" ", "\\"} & set(url)
        usable = plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("must be an http or https URL in ASCII, such as https://desk.example.com/hooks")
    if "@" in parts.netloc:
        raise ValueError("cannot hold a user or a password: the receiver knows the sender by its signature")
    return url


def _check_secret(secret: str) -> str:
    try:
        key = base64.b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not secret.startswith(SECRET_PREFIX) or len(key) not in SECRET_BYTES:
        raise ValueError(
            f"must be {SECRET_PREFIX} and then 24 to 64 bytes in base64, such as `openssl rand -base64 32` gives"
        )
    return secret


WebhookUrl = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(_check_url)]
Secret = Annotated[str, AfterValidator(_check_secret)]


class Alert(Schema):
    when: str = Field(description="An expression. The alert fires each time that it turns true.")
    sessions: tuple[Name, ...] | None = Field(
        None, min_length=1, max_length=MAX_SESSIONS, description="Only these. All by default."
    )
    subscription: Name | None = Field(None, description="Only the sessions that this subscription feeds.")
    cooldown_s: Number = Field(
        0, ge=0, le=MAX_COOLDOWN_SECONDS, description="The least time between a session's firings, by its records."
    )
    webhook: WebhookUrl | None = None
    topic: Topic | None = None
    notify: tuple[NotifyUrl, ...] = Field(
        (),
        max_length=MAX_NOTIFY_URLS,
        repr=False,
        description="Apprise URLs. Replies have only their channels' names, such as `slack`. Send one to keep its URL.",
    )
    deliver_past: bool = Field(False, description="Firings that are `past` go beyond the event stream too.")
    paused: bool = Field(False, description="It does not fire. What fired before is still delivered.")

    @property
    def addresses(self) -> dict[Channel, str]:
        """Where its firings go. The event stream has no address."""
        named: dict[Channel, str | None] = {"stream": "", "topic": self.topic, "webhook": self.webhook}
        named.update(zip(channels_of(self.notify), self.notify, strict=True))
        return {channel: address for channel, address in named.items() if address is not None}

    def channels(self, *, past: bool) -> list[Channel]:
        """The channels to which a firing is sent."""
        return ["stream"] if past and not self.deliver_past else list(self.addresses)


class AlertRequest(Alert):
    secret: Secret | None = Field(None, repr=False, description="Signs the webhooks. By default one is made.")

    @model_validator(mode="after")
    def _a_secret_is_for_a_webhook(self) -> Self:
        if self.secret and not self.webhook:
            raise ValueError("secret: it signs webhooks, so it needs a webhook")
        return self

    @property
    def alert(self) -> Alert:
        return Alert.model_construct(**{name: getattr(self, name) for name in Alert.model_fields})


class StoredAlert(Schema):
    format: Literal[2, 3] = 3
    id: str = Field(description="New when the alert is made, resumed or gets another `when`. Sessions start afresh.")
    created: Time = Field(default_factory=lambda: datetime.now(UTC) - UNDATED_AGE, description="New when `id` is.")
    alert: Alert
    secret: str | None = Field(None, repr=False)
    secret_key: str | None = Field(None, description="A digest of the request that made the secret, with its key.")
    request_key: str | None = Field(None, description="The same, of the request that stored it.")

    @property
    def etag(self) -> str:
        return f'"{digest(self.id, self.alert.model_dump_json(), self.secret)}"'


class Delivery(BaseModel, frozen=True):
    """What became of one firing on one channel."""

    state: Literal["waiting", "delivered", "abandoned", "dropped", "past", "unknown"]
    reason: str | None = Field(None, description="Why it was not delivered, or why that is unknown.")


class Deliveries(BaseModel):
    """How one of an alert's channels is doing."""

    pending: int = 0
    delivered: int = 0
    failures: int = Field(0, description="Attempts that failed.")
    abandoned: int = Field(0, description="Firings that were given up.")
    dropped: int = Field(0, description="Firings that were waiting when the alert, or this channel, was removed.")
    past: int = Field(0, description="Firings that were not sent, as they are past.")
    last_error: str | None = None
    last_error_at: datetime | None = None


class AlertInfo(Alert):
    name: str
    webhook: str | None = Field(None, description="Only its host, unless the key may write.")
    etag: str = Field(description="Send it as `If-Match`, to change the alert only if nobody else has.")
    created: datetime = Field(description="When it was made, resumed or got its `when`. Earlier moments are `past`.")
    secret: str | None = Field(None, repr=False, exclude_if=absent, description="Only in the reply that made it.")
    deliveries: dict[Channel, Deliveries] = Field(default_factory=dict)
    blocked: str | None = Field(None, description="Why it cannot fire for any of its sessions, as things stand.")
    warning: str | None = Field(None, exclude_if=absent, description="On registering: why it may not fire yet.")


class AlertList(BaseModel):
    alerts: list[AlertInfo]
    damaged: dict[str, str] | None = Field(None, exclude_if=absent, description="Those that cannot be read, and why.")


class AlertTest(BaseModel):
    text: str = Field(description="The sample's.")
    outcomes: dict[Channel, Delivery] = Field(description="A sample is tried once: it is `delivered` or `abandoned`.")


class DeletedAlert(BaseModel):
    name: str
