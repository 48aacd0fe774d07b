"""The objectives of a curve: least squares, and the losses that build on it."""
