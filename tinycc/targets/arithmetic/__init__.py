"""What every instruction set shares of the numbers: range proofs, requantization and weight packing."""
