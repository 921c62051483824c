"""Checks, label coding and saved state that every family shares."""
