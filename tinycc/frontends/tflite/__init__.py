"""TFLite flatbuffers, read with no TensorFlow."""

from tinycc.frontends.tflite.importer import SUPPORTED, load

__all__ = ["SUPPORTED", "load"]
