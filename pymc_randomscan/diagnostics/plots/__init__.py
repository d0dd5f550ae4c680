"""Plots in ArviZ's conventions. Each returns a `PlotCollection`, for any of its back ends."""
