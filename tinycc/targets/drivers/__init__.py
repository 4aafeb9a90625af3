"""The pieces of kernel IR from which plain C and every target compose their drivers: the C around inner loops."""
