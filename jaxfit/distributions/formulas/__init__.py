"""Regression formulas: from text and a table to the columns of a design."""
