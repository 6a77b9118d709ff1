"""Lines that are measured along their length, and the street networks that they form."""
