"""What the store needs of Redis's ACL. It is checked first, since a script that fails halfway is not undone."""

from pathlib import Path
from typing import Any

import orjson
from redis.exceptions import NoPermissionError

from headstart.schemas.errors import InvalidInput

KEY = "KEY"
CHANNEL = "CHANNEL"
# Each with as many arguments as Redis needs to find its key. docs/reference/redis.md has the same list.
ON_KEYS = (
    *("get KEY", "set KEY 0", "del KEY", "unlink KEY", "exists KEY", "type KEY", "pexpire KEY 0", "pexpireat KEY 0"),
    *("hget KEY 0", "hmget KEY 0", "hgetall KEY", "hkeys KEY", "hlen KEY", "hexists KEY 0", "hset KEY 0 0"),
    *("hsetnx KEY 0 0", "hdel KEY 0", "rpush KEY 0", "lpop KEY", "sadd KEY 0", "srem KEY 0", "scard KEY"),
    *("sismember KEY 0", "smembers KEY", "zadd KEY 0 0", "zrem KEY 0", "zcard KEY", "zrange KEY 0 0"),
    *("xadd KEY 0 0 0", "xtrim KEY maxlen 0", "xrange KEY 0 0", "xrevrange KEY 0 0", "xread streams KEY 0"),
)
ON_CHANNELS = "publish CHANNEL 0", "subscribe CHANNEL"
FOR_THIS_CHECK = "+evalsha +script|load"
_SCRIPT = Path(__file__).with_suffix(".lua").read_text()


async def check(call: Any, prefix: str) -> None:
    """`call` sends a command to one server, and `prefix` starts the names of one tenant's keys and channels."""
    await _check(call, [*ON_KEYS, *ON_CHANNELS, "time", "script|exists 0"], prefix)


async def check_for_cluster(call: Any) -> None:
    """Checks what a cluster's client needs to find the other nodes."""
    await _check(call, ["cluster|slots", "command", "asking"], "")


async def _check(call: Any, needed: list[str], prefix: str) -> None:
    names = {KEY: f"{prefix}:{{any}}:state", CHANNEL: f"{prefix}:{{any}}:pre-positions"}
    commands = [[names.get(word, word) for word in each.replace("|", " ").split()] for each in needed]
    try:
        places = await call("EVALSHA", await call("SCRIPT LOAD", _SCRIPT), 0, orjson.dumps(commands))
    except NoPermissionError:
        raise _lacking(FOR_THIS_CHECK) from None
    if refused := " ".join(needed[place] for place in places).split():
        # Redis does not say whether it is the command or the name that a user may not use.
        patterns = [f"{sign}{prefix}:*" for sign, name in (("~", KEY), ("&", CHANNEL)) if name in refused]
        raise _lacking(" ".join([*patterns, *(f"+{needed[place].split()[0]}" for place in places)]))


def _lacking(rules: str) -> InvalidInput:
    return InvalidInput(f"the user in --redis lacks permissions: give it {rules} (see docs/reference/redis.md)")
