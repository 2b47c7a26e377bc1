"""From blocks of rows to batches of arrays: which rows go together, and how they are laid out."""
