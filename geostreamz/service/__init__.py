"""`Service` and `Flow`, and what runs under a service's name."""
