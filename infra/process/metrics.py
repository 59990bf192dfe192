"""This process's Prometheus metrics. No label holds users' text."""

from prometheus_client import Counter, Gauge, Histogram, Summary

LATENCIES = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10)

ANSWER_SECONDS = Histogram("headstart_answer_seconds", "From a query to its answer.", ["path"], buckets=LATENCIES)
REFUSALS = Counter("headstart_refusals", "Requests that got an error, by its code.", ["code"])
REQUESTS = Gauge("headstart_requests_in_flight", "Requests and event streams that are open.")
QUERIES = Gauge("headstart_queries_waiting", "Queries and chats that need the model.")
GATES = Counter("headstart_gate_decisions", "Pre-positions, by whether the gate fired.", ["fired"])
SESSIONS = Gauge("headstart_sessions", "Sessions that this worker owns.")
KAFKA_LAG = Gauge("headstart_kafka_lag", "Messages not yet read in this worker's partitions.")
PAUSED = Gauge("headstart_kafka_paused_partitions", "Partitions that wait for a schema registry that has failed.")
LOST_MESSAGES = Counter("headstart_lost_messages", "Offsets that Kafka deleted before they were read.")
VERSION_LAG = Gauge("headstart_sessions_behind", "Sessions whose newest version is not yet pre-positioned.")
OVERDUE = Gauge("headstart_sessions_overdue", "Sessions whose next bar is overdue, by their interval and calendar.")
GENERATION = Gauge("headstart_store_era", "Rises when Redis may have lost writes.")
RECORDS = Counter("headstart_records", "Records judged, by outcome.", ["outcome"])
BAD_MESSAGES = Counter("headstart_bad_messages", "Kafka messages that were skipped, in whole or in part.")
PRE_POSITIONS = Counter("headstart_pre_positions", "Pre-positions, by outcome.", ["outcome"])
TOKENS = Counter("headstart_tokens", "Tokens that went through the model.", ["priority"])
CHAT_TOKENS = Counter("headstart_chat_tokens", "Tokens in chats' prompts, and those that were cached.", ["kind"])
PASS_SECONDS = Summary("headstart_pass_seconds", "Finished passes, by their most urgent work.", ["priority"])
POOL_CELLS = Gauge("headstart_pool_cells", "Cells in the KV pool.")
FREE_CELLS = Gauge("headstart_free_cells", "Cells in the KV pool that nothing holds.")
ENGINE_UP = Gauge("headstart_engine_up", "Whether a server of --engine is in use.", ["url"])
CONSUMED = Counter("headstart_pre_positions_consumed", "Pre-positions that a query or a listener used.")
AUDITS = Counter(
    "headstart_audits", "Certified answers checked by a fall-through or by feedback, by outcome.", ["outcome"]
)
UNJUDGED = Counter("headstart_unjudged_headlines", "Headlines that a question was too long to judge.")
SHUT_GATES = Gauge("headstart_gates_shut_by_audit", "Calibrations in use here whose gate an audit has shut.")
RECORDS_READ = Counter("headstart_records_read", "Records read, once for each session that they are for.")
UNACCOUNTED = Counter("headstart_records_unaccounted", "Records of a poll that had no outcome, or two.")
UNGRAPHED_PASSES = Counter("headstart_ungraphed_passes", "Passes on a GPU that no CUDA graph could take.")
ALERTS_FIRED = Counter("headstart_alerts_fired", "Firings of alerts.")
ALERTS_PENDING = Gauge("headstart_alerts_pending", "Firings that wait for delivery, once for each of their channels.")
ALERT_DELIVERIES = Counter(
    "headstart_alert_deliveries", "Firings delivered or abandoned, and attempts that failed.", ["channel", "outcome"]
)
NOTES_RECALLED = Counter("headstart_notes_injected", "Notes injected, by whether their KV was cached.", ["kv"])
NOTE_BYTES = Gauge("headstart_note_cache_bytes", "The size of notes' cached KV.", ["place"])
RETRIEVAL_SECONDS = Histogram("headstart_note_retrieval_seconds", "From a question to its notes.", buckets=LATENCIES)
