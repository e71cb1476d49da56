"""Noticing that feedback has stopped coming, and keeping that time out of the models."""
