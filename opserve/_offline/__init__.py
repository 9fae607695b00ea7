"""Fitting and transforming data of any size, a batch at a time."""
