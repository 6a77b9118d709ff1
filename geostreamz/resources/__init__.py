"""The tables and fences that steps look things up in, and the clients and listeners that connectors share."""
