"""The engine of stochastic gradient trees. It knows no estimator."""
