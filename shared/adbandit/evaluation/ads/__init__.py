"""Figures for each ad: how it does, and why it loses."""
