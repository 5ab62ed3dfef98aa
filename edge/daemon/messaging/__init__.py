"""The parts of the MQTT link: its connection, its packets, and a board's place in a fleet."""
