"""Columns as flat buffers on a device, the operations on them, and their conversions."""
