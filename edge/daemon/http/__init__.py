"""HTTP, on the Unix socket and on TCP."""
