"""This process's Prometheus metrics. No label holds users' text."""

from prometheus_client import Counter, Gauge, Summary

ANSWERS = Counter("headstart_answers", "Answers computed or read from the store here.", ["path"])
RECORDS = Counter("headstart_records", "Records judged, by outcome.", ["outcome"])
BAD_MESSAGES = Counter("headstart_bad_messages", "Kafka messages that were skipped, in whole or in part.")
PRE_POSITIONS = Counter("headstart_pre_positions", "Pre-positions, by outcome.", ["outcome"])
TOKENS = Counter("headstart_tokens", "Tokens that went through the model.", ["priority"])
PASS_SECONDS = Summary("headstart_pass_seconds", "Finished passes, by their most urgent work.", ["priority"])
POOL_CELLS = Gauge("headstart_pool_cells", "Cells in the KV pool.")
FREE_CELLS = Gauge("headstart_free_cells", "Cells in the KV pool that nothing holds.")
CONSUMED = Counter("headstart_pre_positions_consumed", "Pre-positions that a query or a listener used.")
AUDITS = Counter("headstart_audits", "Gated answers asked again on the full path, by outcome.", ["outcome"])
SHUT_GATES = Gauge("headstart_gates_shut_by_audit", "Calibrations in use here whose gate an audit has shut.")
