"""--hop: when a window of samples moves on, computes again only the rows that see new samples or padding."""
