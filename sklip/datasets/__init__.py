"""Readers for the file formats of Weka, Mulan and MEKA."""

from sklip.datasets._arff import load_arff

__all__ = ["load_arff"]
