"""Old formats of nets."""
