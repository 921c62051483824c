"""Old formats of pacbayes."""
