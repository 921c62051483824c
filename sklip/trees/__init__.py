"""Stochastic gradient trees."""
