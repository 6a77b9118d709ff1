"""Write files so that a service with a state folder has each row in them exactly once."""
