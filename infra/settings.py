"""How a process is set up. The command line fills these from its flags and `HEADSTART_*` variables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from platformdirs import user_data_path

if TYPE_CHECKING:
    from headstart.infra.kafka.broker import Broker
    from headstart.schemas.config import Config

# Once calibrated, the smallest reads the trend as well as the others, and is far quicker. The largest needs
# calibration least.
DEFAULT_MODELS = {"cpu": "HuggingFaceTB/SmolLM2-135M-Instruct", "cuda": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
DEFAULT_WORKER_PORT = 8001
# As in schemas/records.py, which the command line does not import before it has to.
MAX_FUTURE_SECONDS = 300
DEFAULT_HISTORY_MB = 512
MAX_HISTORY_MB = 2**20
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def default_data_dir() -> Path:
    return user_data_path("headstart")


@dataclass(frozen=True)
class ModelSettings:
    model: str | None = None
    """None for the device's default."""
    quantize: Literal["int4", "cpu-int8", "nf4", "int8"] | None = None
    pool_mb: float | None = None
    general: bool = False
    """Leaves out the compiled decoder on a CPU, and CUDA graphs on a GPU."""
    draft_model: str | None = None
    news_model: str | None = None
    """None for `model` if that is given, and else for the largest default that this machine has room for."""
    layers: int | None = None
    """Loads only the first so many. Such a model gives hidden states, and no logits that mean anything."""
    engine: tuple[str, ...] = ()
    """The URLs of other servers that run the model. With any, no weights are loaded here."""
    engine_key: str | None = field(default=None, repr=False)
    precision: Literal["int16", "float32"] = "int16"
    """Of the compiled decoder's arithmetic and cache. The general path on a CPU is float32, and a GPU 16 bits."""


@dataclass(frozen=True)
class ServerSettings:
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    data_dir: Path = field(default_factory=default_data_dir)
    redis: str | None = field(default=None, repr=False)
    kafka: "Broker | None" = None
    advertise: str | None = None
    """The URL at which gateways reach this worker, where that is not its host and port."""
    model: ModelSettings | None = None
    """None for a gateway alone."""
    config: "Config | None" = None
    api_key: str | None = field(default=None, repr=False)
    allow_unauthenticated: bool = False
    allow_host: tuple[str, ...] = ()
    max_sessions: int = 20_000
    max_queries: int = 256
    conversation_seconds: float = 300
    max_future_seconds: float = MAX_FUTURE_SECONDS
    """How far ahead of the worker's clock a record's time may be."""
    allow_webhook: tuple[str, ...] = ()
    """The hosts that alerts may be posted to, each as HOST or HOST:PORT."""
    allow_notify: tuple[str, ...] = ()
    """The services that alerts may notify."""
    history_days: float = 30
    history_rows: int = 10_000
    history_mb: float | None = None
    """For the whole deployment. None for the config file's, or else the default."""
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    recall_as: Literal["kv", "text"] = "kv"
    notes_mb: float = 512
    """The budget for notes' keys and values on the model's device."""
    notes_host_mb: float = 1024
    """The same in host memory, for those that leave the device."""

    @property
    def history_bytes(self) -> float:
        return (self.history_mb or (self.config and self.config.history_mb) or DEFAULT_HISTORY_MB) * 2**20
