"""Which rows a rank reads, in which blocks and batches. It follows from counts and lengths."""
