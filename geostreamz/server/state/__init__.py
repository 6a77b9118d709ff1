"""What a server keeps: services, generators and definitions."""
