"""The file that `--config` names."""

from collections import Counter
from typing import Self

from pydantic import Field, model_validator

from headstart.schemas.access import DEFAULT_TENANT, ApiKey, Tenant, TenantName
from headstart.schemas.alerts import MAX_ALERTS, AlertRequest
from headstart.schemas.base import Name, Schema
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.questions import MAX_QUESTIONS, Registration
from headstart.schemas.sessions import MAX_STANDING, SessionDefaults
from headstart.schemas.sources import MAX_SOURCES, LiveSource
from headstart.schemas.subscriptions import Source, SubscriptionInfo


class Declared(Schema):
    """Names its profile and standing queries, which the file gives once."""

    tenant: TenantName = DEFAULT_TENANT
    profile: Name | None = None
    standing: tuple[Name, ...] = Field((), max_length=MAX_STANDING)


class DeclaredSubscription(Declared, Source):
    pass


class DeclaredSource(Declared, LiveSource):
    pass


class DeclaredQuestion(Registration):
    tenant: TenantName = DEFAULT_TENANT


class DeclaredAlert(AlertRequest):
    tenant: TenantName = DEFAULT_TENANT
    secret_env: str | None = Field(None, description="The environment variable that holds the secret.")
    notify_env: tuple[str, ...] = Field((), description="Environment variables that each hold a URL to notify.")

    @model_validator(mode="after")
    def _brings_its_secret(self) -> Self:
        if [self.secret, self.secret_env].count(None) != (1 if self.webhook else 2):
            raise ValueError("a webhook needs one of secret and secret_env, since none that is made could be shown")
        return self


class Config(Schema):
    history_mb: float | None = Field(None, ge=1, le=2**20)
    profiles: dict[Name, Profile] = Field(default_factory=dict)
    standing: dict[Name, StandingQuery] = Field(default_factory=dict)
    questions: dict[Name, DeclaredQuestion] = Field(default_factory=dict, max_length=MAX_QUESTIONS)
    subscriptions: dict[Name, DeclaredSubscription] = Field(default_factory=dict)
    sources: dict[Name, DeclaredSource] = Field(default_factory=dict, max_length=MAX_SOURCES)
    sessions: dict[Name, Declared] = Field(default_factory=dict)
    alerts: dict[Name, DeclaredAlert] = Field(default_factory=dict, max_length=MAX_ALERTS)
    keys: tuple[ApiKey, ...] = ()
    tenants: dict[TenantName, Tenant] = Field(default_factory=dict)

    @property
    def declared(self) -> list[Declared]:
        return [*self.subscriptions.values(), *self.sources.values(), *self.sessions.values()]

    @property
    def expressions(self) -> list[str]:
        queries = *self.standing.values(), *self.questions.values()
        return [*filter(None, (each.expression for each in queries)), *(each.when for each in self.alerts.values())]

    @property
    def tenant_names(self) -> set[str]:
        owned = (self.keys, self.alerts.values(), self.questions.values(), self.declared)
        return {DEFAULT_TENANT, *(each.tenant for some in owned for each in some)}

    def defaults(self, declared: Declared) -> SessionDefaults:
        return SessionDefaults(
            profile=self.profiles[declared.profile] if declared.profile else None,
            standing={name: self.standing[name] for name in declared.standing},
        )

    def profile_of(self, tenant: str, session_id: str, held: Profile) -> Profile:
        """Gives all that the file says of a session's profile, so that its sources agree whichever starts first."""
        sources = [each for each in self.sources.values() if each.tenant == tenant and session_id in each.sessions]
        naming = (each for each in (self.sessions.get(session_id), *sources) if each and each.tenant == tenant)
        profile = next((self.profiles[each.profile] for each in naming if each.profile), held)
        for source in sources:
            profile = source.shaped(profile)
        return profile

    def subscription(self, name: str) -> SubscriptionInfo:
        declared = self.subscriptions[name]
        source = declared.model_dump(exclude=set(Declared.model_fields), exclude_unset=True)
        return SubscriptionInfo(name=name, **source, **dict(self.defaults(declared)))

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for declared in self.declared:
            if declared.profile and declared.profile not in self.profiles:
                raise ValueError(f"there is no [profiles.{declared.profile}]")
            for name in set(declared.standing) - self.standing.keys():
                raise ValueError(f"there is no [standing.{name}]")
        priced = Counter((each.tenant, id) for each in self.sources.values() if each.calendar for id in each.sessions)
        for (_, session_id), count in priced.items():
            if count > 1:
                raise ValueError(f"two sources send prices to {session_id!r}: give one of them another session_id")
        for name, source in self.sources.items():
            if source.profile:
                source.check_interval(f"sources.{name}: its profile", self.profiles[source.profile].interval_s)
        if "headstart" in self.tenant_names:
            raise ValueError("no tenant can be called headstart: that would give it the topic headstart.dead-letters")
        return self
