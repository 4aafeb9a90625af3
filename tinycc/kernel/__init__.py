"""The kernel IR, which lies between the graph and C, and the contract that every kernel keeps."""
