"""Old formats of evaluation."""
