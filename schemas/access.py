"""Who may do what."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from headstart.schemas.base import Schema

DEFAULT_TENANT = "default"

Scope = Literal["read", "write", "admin"]
# It goes into Redis keys, folders and topics as it is.
TenantName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,39}$")]


class Grant(Schema):
    tenant: TenantName = DEFAULT_TENANT
    scopes: frozenset[Scope] = Field(min_length=1)

    def allows(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes


class KeyInfo(BaseModel):
    tenant: str
    scopes: list[Scope] = Field(description="All that it allows, so `admin` comes with the other two.")


class ApiKey(Grant):
    key: str | None = Field(None, repr=False)
    env: str | None = Field(None, description="The environment variable that holds the key.")
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$", description="The key's digest, in hexadecimal.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.key, self.env, self.sha256].count(None) != 2:
            raise ValueError("give one of key, env and sha256")
        return self


class Tenant(Schema):
    topics: tuple[str, ...] = Field((), description="Those that it may read besides its own. `*` is a wildcard.")
