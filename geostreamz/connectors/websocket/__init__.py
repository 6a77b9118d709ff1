"""WebSockets, as a client or a server."""
