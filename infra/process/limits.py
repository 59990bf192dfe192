"""The operating system's limits on this process."""

import os
import sys
from contextlib import suppress
from pathlib import Path

OPEN_FILES = 65536
MY_GROUPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
OVERCOMMIT, NEVER_OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory"), "2"
# By controller, for versions 2 and 1 of control groups.
MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def allow_many_connections() -> None:
    """The usual limit of 1,024 open files would not hold 1,000 clients."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def memory_bytes() -> int | None:
    """Gives all the machine's memory, free or not, or its container's or service's limit if that is lower."""
    if sys.platform == "win32":
        return None
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in MY_GROUPS.read_text().splitlines() if MY_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        for folder in (group := Path(path.lstrip("/")), *group.parents):
            with suppress(KeyError, OSError, ValueError):
                sizes.append(int((CONTROL_GROUPS / controller / folder / MEMORY_LIMITS[controller]).read_text()))
    return min(sizes)


def reserving_is_free() -> bool:
    """Says whether memory counts against no limit until it is written. Under a `ulimit` it counts at once."""
    if sys.platform == "win32" or (OVERCOMMIT.exists() and OVERCOMMIT.read_text().strip() == NEVER_OVERCOMMIT):
        return False
    import resource

    kinds = resource.RLIMIT_DATA, resource.RLIMIT_AS
    return all(resource.getrlimit(kind)[0] == resource.RLIM_INFINITY for kind in kinds)
