"""What the client and the daemon share: replies, errors, status and topics. It needs no NumPy."""
