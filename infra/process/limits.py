"""The operating system's limits on this process."""

import os
import sys
from contextlib import suppress
from pathlib import Path

OPEN_FILES = 65536
MY_GROUPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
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
    import resource

    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_DATA)[0]]
    for line in MY_GROUPS.read_text().splitlines() if MY_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        for folder in (group := Path(path.lstrip("/")), *group.parents):
            with suppress(KeyError, OSError, ValueError):
                sizes.append(int((CONTROL_GROUPS / controller / folder / MEMORY_LIMITS[controller]).read_text()))
    return min(size for size in sizes if size > 0)
