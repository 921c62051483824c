"""Old formats of streams."""
