"""The three ways to run Redis: one server, a pair under Sentinel, and a cluster with replicas."""

import asyncio
import subprocess
from contextlib import suppress

import redis

from headstart.infra.store.redis.connection import LOSSLESS
from headstart.local.processes import free_port
from tests.support.api import eventually

HOST, SERVICE = "127.0.0.1", "main"
# Long enough that a busy machine causes no failover that the suite has not asked for.
DOWN_AFTER_MS = 3000


class RedisServer:
    def __init__(self, folder, users, *options):
        self.folder, self.port, self.process, self._users, self._options = folder, free_port(), None, users, options
        folder.mkdir()

    def call(self, *command):
        with redis.Redis(port=self.port, host=HOST, decode_responses=True, retry=None, protocol=2) as client:
            return client.execute_command(*command)

    @property
    def replication(self):
        return self.call("INFO", "replication")

    async def start(self, *options):
        def ready():
            with suppress(redis.RedisError):
                return self.call("PING")

        self._spawn(options)
        await eventually(ready)

    def _spawn(self, options):
        place = ["--bind", HOST, "--port", self.port, "--dir", self.folder, "--logfile", "redis.log"]
        # Python ignores SIGXFSZ. Passed on, that makes a write past the file size limit fail as on a full disk.
        command = ["redis-server", *self._arguments(), *place, *options]
        self.process = subprocess.Popen(list(map(str, command)), restore_signals=False)

    def _arguments(self):
        settings = [part for name, value in LOSSLESS.items() for part in (f"--{name}", value)]
        # Each process has a user of its own, so that one alone can be cut off.
        for name in self._users:
            settings += ["--user", name, "on", "nopass", "~*", "&*", "+@all"]
        return ["--save", "", "--repl-diskless-sync-delay", 0, *settings, *self._options]

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Sentinel(RedisServer):
    def __init__(self, folder, primary):
        super().__init__(folder, ())
        settings = {"monitor": f"{HOST} {primary.port} 2", "down-after-milliseconds": DOWN_AFTER_MS}
        settings["failover-timeout"] = DOWN_AFTER_MS
        lines = (f"sentinel {name} {SERVICE} {value}\n" for name, value in settings.items())
        (folder / "sentinel.conf").write_text("".join(lines))

    def _arguments(self):
        return [self.folder / "sentinel.conf", "--sentinel"]

    @property
    def primary_port(self):
        return int(self.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1])

    def could_fail_over(self):
        """Whether it knows the other two Sentinels, and a replica that is in step."""
        replicas = [dict(zip(each[::2], each[1::2], strict=True)) for each in self.call("SENTINEL", "SLAVES", SERVICE)]
        in_step = any((each["flags"], each["master-link-status"]) == ("slave", "ok") for each in replicas)
        return in_step and len(self.call("SENTINEL", "SENTINELS", SERVICE)) == 2


class Single:
    def __init__(self, folder, users):
        self._folder, self._users, self._made = folder, users, []
        self.servers = self._first_servers()
        """Those that hold data. Outside a cluster, the primary comes first."""

    def _first_servers(self):
        return [self.new_server()]

    def new_server(self, *options):
        self._made.append(RedisServer(self._folder / f"redis{len(self._made)}", self._users, *options))
        return self._made[-1]

    async def start(self):
        await self.servers[0].start()

    def url(self, user):
        return f"redis://{user}:any-password@{HOST}:{self.servers[0].port}"

    def primary_of(self, _key):
        return self.servers[0]

    def primaries(self):
        return self.servers[:1]

    def call(self, command, key, *arguments):
        return self.primary_of(key).call(command, key, *arguments)

    def close(self):
        for server in self._made:
            server.close()


class UnderSentinel(Single):
    def _first_servers(self):
        servers = [self.new_server(), self.new_server()]
        self.sentinels = [Sentinel(self._folder / f"sentinel{number}", servers[0]) for number in range(3)]
        self._made += self.sentinels
        return servers

    async def start(self):
        primary, replica = self.servers
        await primary.start()
        await replica.start("--replicaof", HOST, primary.port)
        await eventually(lambda: replica.replication["master_link_status"] == "up")
        await asyncio.gather(*(sentinel.start() for sentinel in self.sentinels))

    def url(self, user):
        addresses = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        return f"redis+sentinel://{user}:any-password@{addresses}/{SERVICE}"


class Sharded(Single):
    """Three primaries, each with a replica."""

    def _first_servers(self):
        options = "--cluster-enabled", "yes", "--cluster-node-timeout", DOWN_AFTER_MS
        return [self.new_server(*options, "--cluster-port", free_port()) for _ in range(6)]

    async def start(self):
        await asyncio.gather(*(server.start() for server in self.servers))
        primaries, replicas = self.servers[:3], self.servers[3:]
        for primary, slots in zip(primaries, ((0, 5460), (5461, 10922), (10923, 16383)), strict=True):
            primary.call("CLUSTER", "ADDSLOTSRANGE", *slots)
        for number, server in enumerate(self.servers):
            server.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for server in self.servers[1:]:
            bus = server.call("CONFIG", "GET", "cluster-port")[1]
            self.servers[0].call("CLUSTER", "MEET", HOST, server.port, bus)
        await eventually(lambda: all(len(_nodes(server)) == len(self.servers) for server in self.servers))
        for primary, replica in zip(primaries, replicas, strict=True):
            replica.call("CLUSTER", "REPLICATE", primary.call("CLUSTER", "MYID"))
        await eventually(self.whole)

    def whole(self):
        """Whether every node sees three sound primaries, and three replicas that are in step."""
        roles = ["master"] * 3 + ["slave"] * 3
        agreed = all(sorted(node[2].removeprefix("myself,") for node in _nodes(each)) == roles for each in self.servers)
        in_step = all(each.replication.get("master_link_status", "up") == "up" for each in self.servers)
        return agreed and in_step and all("cluster_state:ok" in each.call("CLUSTER", "INFO") for each in self.servers)

    def primary_of(self, key):
        slot = self.servers[0].call("CLUSTER", "KEYSLOT", key)
        ranges = self.servers[0].call("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def primaries(self):
        return [server for server in self.servers if server.replication["role"] == "master"]


def _nodes(server):
    return [line.split() for line in server.call("CLUSTER", "NODES").splitlines() if "handshake" not in line]


SETUPS = {"single": Single, "sentinel": UnderSentinel, "cluster": Sharded}
