"""Trees in flat arrays, which grow from the derivatives of any loss."""
