"""ONNX's operators, lowered by family."""
