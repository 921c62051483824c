"""From what users pass as X and y to arrays, and from rows to folds."""
