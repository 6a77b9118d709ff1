"""What all formats share in inference: types, date and number formats, and roles."""
