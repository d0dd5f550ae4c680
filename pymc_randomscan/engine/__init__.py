"""Numba code: generated for the model's terms, and hand-written for the scan and the draws."""
