"""Speed and memory, as ratios within one run. Run a module with ``python -m``."""
