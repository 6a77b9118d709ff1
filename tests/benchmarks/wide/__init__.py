"""Every input, format, step and output as users call it, each beside a library that does the bare job."""
