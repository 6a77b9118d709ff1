"""What network connectors share: listening, TLS, proxies and limits."""
