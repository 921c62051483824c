"""Classifiers that judge a row by the votes of its nearest training rows."""
