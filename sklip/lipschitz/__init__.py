"""Lipschitz bounds and constraints for plain torch modules."""
