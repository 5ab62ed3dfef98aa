from tests.store.mock_hub import command, hub, pull  # noqa: F401
