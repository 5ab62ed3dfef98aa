"""What both sides of a broker need: topics, packets and a connection that reconnects."""
