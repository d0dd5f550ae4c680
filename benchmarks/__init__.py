"""Benchmarks against other samplers. Run the modules `speed`, `waiting` and `growth`."""
