"""HTTP: the client, the input that takes posts, and the webhook output."""
