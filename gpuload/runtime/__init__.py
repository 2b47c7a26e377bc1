"""Running batches: ranks, positions in an epoch, prefetching and the hand-off."""
