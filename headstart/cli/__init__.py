"""The command line. Commands import what they need when they run, so that `--help` is quick."""

from headstart.infra.process.cores import share_cores

share_cores()
