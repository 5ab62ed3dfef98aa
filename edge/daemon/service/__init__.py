"""The queue, the catalogue of models and the supervisor of the worker. It knows no transport."""
