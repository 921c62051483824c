"""Old formats of skorch_nets."""
