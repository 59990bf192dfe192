"""What a broker says of its topics: their ids, how long they keep messages, and whether it creates them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from io import BytesIO
from typing import Any, Self

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.cluster import ClusterMetadata
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

from headstart.infra.kafka.broker import Broker
from headstart.schemas.profile import Profile
from headstart.schemas.subscriptions import Source
from headstart.sessions.state import window

REQUEST_TIMEOUT_MS = 10_000
METADATA, FIRST_VERSION_WITH_IDS = 3, 10
LEAST_RETENTION_SECONDS = 86400


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


def _struct(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


_TEXT, _NODES = CompactString("utf-8"), CompactArray(Int32)


class _Metadata(Response):  # type: ignore[misc]
    """aiokafka stops at a version of this call that has no topic ids."""

    API_KEY, API_VERSION = METADATA, FIRST_VERSION_WITH_IDS
    _PARTITION = _struct(error=Int16, index=Int32, leader=Int32, epoch=Int32, all=_NODES, isr=_NODES, offline=_NODES)
    SCHEMA = _struct(
        throttle_ms=Int32,
        brokers=CompactArray(_struct(node=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        cluster=_TEXT,
        controller=Int32,
        topics=CompactArray(
            _struct(error=Int16, name=_TEXT, id=_Uuid, internal=Boolean, parts=CompactArray(_PARTITION), rights=Int32)
        ),
        rights=Int32,
    )


class _MetadataCall(RequestStruct):  # type: ignore[misc]
    API_KEY = METADATA
    API_VERSION = FIRST_VERSION_WITH_IDS
    RESPONSE_TYPE = _Metadata
    SCHEMA = _struct(
        topics=CompactArray(_struct(id=_Uuid, name=_TEXT)), create=Boolean, cluster_rights=Boolean, topic_rights=Boolean
    )


class _AskForIds(Request[_MetadataCall]):  # type: ignore[misc]
    API_KEY = METADATA

    def __init__(self, topics: Collection[str]) -> None:
        self._topics = topics

    def build(self, _kind: object) -> _MetadataCall:
        return _MetadataCall([(bytes(16), topic) for topic in self._topics], False, False, False)


class Topics:
    """Has connections of its own, because a consumer's are taken up by fetches that wait for messages.

    A broker closes a connection at its first request after its login has expired, so a failed request is sent again.
    """

    def __init__(self, broker: Broker) -> None:
        self._client = AIOKafkaClient(**broker.client_options(), request_timeout_ms=REQUEST_TIMEOUT_MS)

    async def __aenter__(self) -> Self:
        try:
            await self._client.bootstrap()
        except BaseException:
            await self._client.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def names(self) -> set[str]:
        return set((await self._cluster()).topics())

    async def partitions(self, wanted: Callable[[str], bool]) -> list[TopicPartition]:
        cluster = await self._cluster()
        topics = sorted(filter(wanted, cluster.topics()))
        return [TopicPartition(topic, number) for topic in topics for number in cluster.partitions_for_topic(topic)]

    async def ids(self, topics: Collection[str]) -> dict[str, str]:
        """Gives the ids of the topics that exist. One made anew has a new id. Before Kafka 2.8, ids are empty."""
        with suppress(NotImplementedError):
            reply = await self._ask(_AskForIds(topics))
            return {name: topic_id.hex() for error, name, topic_id, *_ in reply.topics if not error}
        return dict.fromkeys(topics, "")

    async def warnings(self, topics: Collection[str], profile: Profile) -> list[str]:
        """Settings under which a topic could not rebuild its sessions. One that we may not look at gives none."""
        needed = max(LEAST_RETENTION_SECONDS, (profile.interval_s or 0) * window.retained(profile))
        wanted = [(ConfigResourceType.TOPIC, topic, ["cleanup.policy", "retention.ms"]) for topic in topics]
        found, described = [], (await self._ask(DescribeConfigsRequest(wanted))).resources if wanted else ()
        for _error, _message, _kind, topic, entries in described:
            settings = {name: value for name, value, *_ in entries}
            if "compact" in settings.get("cleanup.policy", ""):
                found.append(f"topic {topic!r} keeps only each symbol's last message: set cleanup.policy=delete")
            elif 0 <= (kept := int(settings.get("retention.ms", -1))) < needed * 1000:
                found.append(
                    f"topic {topic!r} keeps messages for {kept / 1000:g} s, too short to outlast an outage and to "
                    f"rebuild a window: set retention.ms to at least {needed * 1000:.0f}"
                )
        return found

    async def are_created(self) -> bool | None:
        """Says whether the broker creates a topic at its first use. None if we may not look at its settings."""
        node = self._client.get_random_node()
        asking = DescribeConfigsRequest([(ConfigResourceType.BROKER, str(node), ["auto.create.topics.enable"])])
        entries = [entry for *_, its_own in (await self._ask(asking, node)).resources for entry in its_own]
        return entries[0][1] == "true" if entries else None

    async def _cluster(self) -> ClusterMetadata:
        with suppress(KafkaError):
            return await self._client.fetch_all_metadata()
        return await self._client.fetch_all_metadata()

    async def _ask(self, request: object, node: int | None = None) -> Any:
        node = self._client.get_random_node() if node is None else node
        with suppress(KafkaConnectionError):
            return await self._client.send(node, request)
        return await self._client.send(node, request)


def uncreated(source: Source, names: Collection[str], are_created: bool | None) -> list[str]:
    """Warns of each topic of a subscription that is not among `names`, and that the broker may not create."""
    if are_created:
        return []
    cures = dict.fromkeys(source.topics, "it is read once you create it")
    if source.output:
        cures[source.output.topic] = "create it, or no answer is written"
    if source.dead_letters:
        cures[source.dead_letters] = "create it, or give --dead-letters another topic or `off`"
    broker = "the broker may not create topics" if are_created is None else "the broker does not create topics"
    return [f"topic {name!r} does not exist, and {broker}: {cure}" for name, cure in cures.items() if name not in names]
