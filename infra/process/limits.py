"""The operating system's limits on this process."""

import sys
from contextlib import suppress

OPEN_FILES = 65536


def allow_many_connections() -> None:
    """The usual limit of 1,024 open files would not hold 1,000 clients."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
