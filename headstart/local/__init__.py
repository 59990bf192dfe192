"""Running and timing headstart on this machine, for `demo`, `doctor` and the benchmarks."""
