"""Compiles TFLite, Keras and ONNX models to static C for microcontrollers."""
