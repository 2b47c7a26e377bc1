"""The steps of a pipeline. No step asks which device it is on."""
