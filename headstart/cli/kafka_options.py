"""The options that say how to reach a Kafka broker and a schema registry, and the checks between them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from headstart.cli.options import FILE, gathered, option, refuse_without

if TYPE_CHECKING:
    from headstart.infra.kafka.broker import Broker


def _broker(kafka: str | None, **security: Any) -> "Broker | None":
    from headstart.infra.kafka.broker import Broker

    if kafka is None:
        refuse_without("--kafka", *security)
        return None
    broker = Broker(kafka, **{name.removeprefix("kafka_"): value for name, value in security.items()})
    if not broker.oauth_url:
        refuse_without("--kafka-oauth-url", "kafka_oauth_scope")
    if not broker.tokens:
        refuse_without("--kafka-oauth-url or --kafka-token-provider", "kafka_oauth_extension")
    if not broker.schema_registry:
        refuse_without("--schema-registry", *(name for name in security if name.startswith("schema_registry_")))
    broker.check()
    return broker


def _host_and_port(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    for broker in [] if value is None else value.split(","):
        host, _, port = broker.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:9092")
    return value


_KAFKA: dict[str, Callable[[Any], Any]] = {
    "kafka": option("--kafka", metavar="HOST:PORT", callback=_host_and_port, help="A Kafka broker."),
    "kafka_tls": option("--kafka-tls", is_flag=True, help="Use TLS, and trust the system's authorities."),
    "kafka_ca": option("--kafka-ca", type=FILE, help="Use TLS, and trust this authority."),
    "kafka_cert": option("--kafka-cert", type=FILE, help="A client certificate."),
    "kafka_key": option("--kafka-key", type=FILE, help="Its key, if that is in another file."),
    "kafka_sasl": option(
        "--kafka-sasl",
        type=click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]),
        show_default="PLAIN, given a user",
        help="The SASL mechanism.",
    ),
    "kafka_user": option("--kafka-user", help="The SASL user, or the OAuth client's id."),
    "kafka_password": option("--kafka-password", help="Better set as HEADSTART_KAFKA_PASSWORD."),
    "kafka_oauth_url": option("--kafka-oauth-url", metavar="URL", help="Use OAUTHBEARER, with this token endpoint."),
    "kafka_oauth_scope": option("--kafka-oauth-scope", help="The scope to ask it for."),
    "kafka_token_provider": option(
        "--kafka-token-provider", metavar="MODULE:FUNCTION", help="Use OAUTHBEARER, with this function's tokens."
    ),
    "kafka_oauth_extension": option(
        "--kafka-oauth-extension", metavar="NAME=VALUE", multiple=True, help="Sent with the token. Repeatable."
    ),
    "kafka_partitioner": option(
        "--kafka-partitioner",
        type=click.Choice(["murmur2", "crc32"]),
        default="murmur2",
        help="Place the messages that are written as Java's producers do, or as librdkafka's.",
    ),
}
broker = gathered("kafka", _broker, **_KAFKA)
broker_and_registry = gathered(
    "kafka",
    _broker,
    **_KAFKA,
    schema_registry=option("--schema-registry", metavar="URL", help="Decodes Avro, Protobuf and JSON Schema."),
    schema_registry_user=option("--schema-registry-user", help="Its user, or API key."),
    schema_registry_password=option(
        "--schema-registry-password", help="Better set as HEADSTART_SCHEMA_REGISTRY_PASSWORD."
    ),
    schema_registry_oauth=option("--schema-registry-oauth", is_flag=True, help="Give it Kafka's OAuth token."),
    schema_registry_cluster=option(
        "--schema-registry-cluster", metavar="ID", help="Its id, for Confluent Cloud's OAuth."
    ),
)


def check_topic(kafka: "Broker | None", topic: str | None, shaping: dict[str, object]) -> None:
    """Checks the flags of a command that can send to a topic. Those for `shaping` sessions need HTTP."""
    if not topic:
        refuse_without("--topic", "kafka")
    elif not kafka:
        raise click.UsageError("--topic goes with --kafka")
    elif given := [flag for flag, value in shaping.items() if value]:
        raise click.UsageError(f"over Kafka, give {' and '.join(given)} to `subscribe`")
