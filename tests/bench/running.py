"""Runs a benchmark as a user does."""

import json

from tests.headstart.cli.test_commands import run


def tables(*arguments):
    return list(json.loads(run("bench", *arguments, "--json").stdout).values())
