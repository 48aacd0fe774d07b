"""Curves: models, their start values, and the losses that fit them."""
