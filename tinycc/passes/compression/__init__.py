"""The lossy passes: pruning, quantization and fine-tuning. They leave ordinary weights, which the back end packs."""

from tinycc.passes.compression.dataset import Dataset
from tinycc.passes.compression.drift import Drift
from tinycc.passes.compression.options import Compression
from tinycc.passes.compression.pipeline import Compressed, compress
from tinycc.passes.compression.tracing import Progress

__all__ = ["Compressed", "Compression", "Dataset", "Drift", "Progress", "compress"]
