"""The process that holds the models. It may crash at any time, since the service can rebuild its state."""
