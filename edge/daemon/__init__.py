"""The daemon: a service that knows no transport, with HTTP and MQTT in front of it."""
