"""Where Kafka and its schema registry are, and how to be let in."""

import re
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import httpx2

from headstart.infra.kafka import oauth
from headstart.schemas.errors import InvalidInput

OAUTH = "OAUTHBEARER"
REGISTRY_PACKAGES = "cachetools", "confluent_kafka", "fastavro", "grpc_tools", "jsonschema_rs"
INSTALL_REGISTRY = 'in a clone of headstart, `pip install ".[registry]"`'


@dataclass(frozen=True)
class Broker:
    """A broker and its registry. The fields are named as the options are, less any `--kafka-`."""

    address: str
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    sasl: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    oauth_url: str | None = None
    oauth_scope: str | None = None
    oauth_extension: tuple[str, ...] = ()
    token_provider: str | None = None
    partitioner: Literal["murmur2", "crc32"] = "murmur2"
    schema_registry: str | None = None
    schema_registry_user: str | None = None
    schema_registry_password: str | None = field(default=None, repr=False)
    schema_registry_oauth: bool = False
    schema_registry_cluster: str | None = None

    def check(self) -> None:
        """Reports a mistake now, and not at every try to connect."""
        self.client_options()
        if not self.schema_registry:
            return
        _check_url("--schema-registry", self.schema_registry)
        if bool(self.schema_registry_user) != bool(self.schema_registry_password):
            raise InvalidInput("--schema-registry-user goes with a password in HEADSTART_SCHEMA_REGISTRY_PASSWORD")
        if self.schema_registry_oauth and (self.schema_registry_user or not self.tokens):
            raise InvalidInput("--schema-registry-oauth goes with Kafka's OAuth, and with no --schema-registry-user")
        if not re.fullmatch("[!-~]*", self.schema_registry_cluster or ""):
            raise InvalidInput("--schema-registry-cluster must be an id such as lsrc-123")
        if not all(map(find_spec, REGISTRY_PACKAGES)):
            raise InvalidInput(f"--schema-registry needs the libraries of Avro and Protobuf: {INSTALL_REGISTRY}")

    def client_options(self) -> dict[str, Any]:
        """Gives the options for any of aiokafka's clients."""
        tls, login = bool(self.tls or self.ca or self.cert), self._login()
        if self.key and not self.cert:
            raise InvalidInput("--kafka-key goes with --kafka-cert")
        return login | {
            "bootstrap_servers": self.address,
            "security_protocol": ("SASL_" if login else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": self._tls_context() if tls else None,
        }

    @cached_property
    def tokens(self) -> oauth.Tokens | None:
        if not (self.sasl == OAUTH or self.oauth_url or self.token_provider):
            return None
        if self.sasl not in (None, OAUTH) or bool(self.oauth_url) == bool(self.token_provider):
            raise InvalidInput(f"--kafka-sasl {OAUTH} goes with one of --kafka-oauth-url and --kafka-token-provider")
        if not all(re.fullmatch("[A-Za-z]+=[ -~]+", each) for each in self.oauth_extension):
            raise InvalidInput("--kafka-oauth-extension must be NAME=VALUE, such as logicalCluster=lkc-123")
        extensions = dict(each.split("=", 1) for each in self.oauth_extension)
        if not self.oauth_url:
            return oauth.Tokens(oauth.imported(self.token_provider or ""), extensions)
        _check_url("--kafka-oauth-url", self.oauth_url)
        provider = oauth.client_credentials(self.oauth_url, self._credentials(), self.oauth_scope, self.https)
        return oauth.Tokens(provider, extensions)

    @cached_property
    def https(self) -> ssl.SSLContext:
        """TLS for an OAuth server or a registry, which trusts the broker's authority and the public ones."""
        context = self._tls_context()
        context.load_default_certs()
        return context

    def unreachable(self, error: Exception) -> str:
        """Explains a failure to connect, since aiokafka reports a refused login or certificate as any other."""
        if self.tokens and (reason := self.tokens.failure or self.tokens.refusal):
            return f"{error} ({reason})"
        hint = " (if it is up, check the --kafka-* options for TLS and SASL)" if "bootstrap" in str(error) else ""
        return f"{error}{hint}"

    def _login(self) -> dict[str, Any]:
        if self.tokens:
            return {"sasl_mechanism": OAUTH, "sasl_oauth_token_provider": self.tokens}
        if not (self.sasl or self.user or self.password):
            return {}
        user, password = self._credentials()
        return {"sasl_mechanism": self.sasl or "PLAIN", "sasl_plain_username": user, "sasl_plain_password": password}

    def _credentials(self) -> tuple[str, str]:
        if not (self.user and self.password):
            raise InvalidInput("SASL needs --kafka-user, and a password in HEADSTART_KAFKA_PASSWORD")
        return self.user, self.password

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise InvalidInput(
                f"--kafka-ca, --kafka-cert and --kafka-key take unencrypted PEM files: {error}"
            ) from None
        return context


def _check_url(option: str, text: str) -> None:
    """Refuses a bad URL, and one with a password, which messages would show."""
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise InvalidInput(f"{option} must be a URL such as https://HOST:PORT, with no user or password in it")
