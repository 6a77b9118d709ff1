"""Ask a web service again and again."""
