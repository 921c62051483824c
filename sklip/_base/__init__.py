"""What every estimator is built on: parameters, saving, locks and kernels."""
