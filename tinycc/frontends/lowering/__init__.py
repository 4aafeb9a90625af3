"""What the front ends share: common layers, written once in terms of the IR's few operators."""
