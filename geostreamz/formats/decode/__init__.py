"""What all formats share in reading: from raw columns to typed rows and rejects."""
