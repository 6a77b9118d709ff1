"""What a map keeps of the flows that it shows, from this kernel or from a server."""
