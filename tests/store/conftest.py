from tests.store.mock_hub import command, hub, in_process, pull  # noqa: F401
from tests.store.ollama_store import store  # noqa: F401
