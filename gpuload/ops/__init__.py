"""What a pipeline says: one op a file, each a frozen dataclass of its arguments."""
