"""Readers for the data that worlds are made from. None of the data ships with the package."""
