"""Spreading pure functions of one dataset over a batch."""
