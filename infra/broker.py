"""Where Kafka is, and how to be let in."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headstart.schemas.errors import InvalidInput


@dataclass(frozen=True)
class Broker:
    address: str
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    sasl: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    def client_options(self) -> dict[str, Any]:
        """Gives the options for any of aiokafka's clients."""
        tls, sasl = bool(self.tls or self.ca or self.cert), bool(self.sasl or self.user or self.password)
        if sasl and not (self.user and self.password):
            raise InvalidInput("SASL needs --kafka-user, and a password in HEADSTART_KAFKA_PASSWORD")
        if self.key and not self.cert:
            raise InvalidInput("--kafka-key goes with --kafka-cert")
        options: dict[str, Any] = {
            "bootstrap_servers": self.address,
            "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": self._tls_context() if tls else None,
        }
        if sasl:
            options |= {"sasl_plain_username": self.user, "sasl_plain_password": self.password}
            options |= {"sasl_mechanism": self.sasl or "PLAIN"}
        return options

    def unreachable(self, error: Exception) -> str:
        """aiokafka reports a refused login or certificate as any other failure to connect."""
        hint = " (if it is up, check the --kafka-* options for TLS and SASL)" if "bootstrap" in str(error) else ""
        return f"{error}{hint}"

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
