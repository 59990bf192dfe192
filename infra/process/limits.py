"""The operating system's limits on this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OPEN_FILES = 65536
MY_GROUPS = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")
NEVER_OVERCOMMIT = "2"
# By controller, for versions 2 and 1 of control groups.
MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def allow_many_connections() -> None:
    """Raises the limit on open files. The usual 1,024 would not hold 1,000 clients."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def control_groups(controller: str) -> Iterator[Path]:
    """Yields the folder of this process's control group, and those of the groups above it."""
    for line in MY_GROUPS.read_text().splitlines() if MY_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CONTROL_GROUPS / controller / folder for folder in (group, *group.parents))


def memory_bytes() -> int | None:
    """Gives all the machine's memory, free or not, or its container's or service's limit if that is lower."""
    if sys.platform == "win32":
        return None
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for controller, file in MEMORY_LIMITS.items():
        for folder in control_groups(controller):
            with suppress(OSError, ValueError):
                sizes.append(int((folder / file).read_text()))
    return min(sizes)


def reserving_is_free() -> bool:
    """Says whether memory counts against no limit until it is written. Under a `ulimit` it counts at once."""
    if sys.platform == "win32" or (OVERCOMMIT.exists() and OVERCOMMIT.read_text().strip() == NEVER_OVERCOMMIT):
        return False
    import resource

    kinds = resource.RLIMIT_DATA, resource.RLIMIT_AS
    return all(resource.getrlimit(kind)[0] == resource.RLIM_INFINITY for kind in kinds)
