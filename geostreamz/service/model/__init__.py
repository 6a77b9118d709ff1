"""The description of a service: how it is edited, named, checked and planned."""
