"""The lossy passes: pruning, quantization and fine-tuning. They leave ordinary weights, which the back end packs."""
