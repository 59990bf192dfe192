"""The steady clock by which a worker times demand, watchers, quiet bars and chats. Tests replace it."""

import time

now = time.monotonic
