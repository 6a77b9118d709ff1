"""A service as a flow graph that is edited with the mouse and the keyboard."""
