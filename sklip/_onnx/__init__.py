"""The export of a whole model, from raw columns to its answers, as one ONNX graph."""

from sklip._onnx.export import to_onnx

__all__ = ["to_onnx"]
