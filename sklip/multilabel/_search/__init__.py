"""Nearest neighbours among stored rows. Nothing here knows of labels."""
