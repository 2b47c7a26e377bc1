"""The steps that rows come from."""
