"""Old formats of multilabel."""
