"""Families of distributions, and likelihoods."""
