"""MQTT: requests from a broker, their replies, and a board's place in a fleet."""
