"""Explanations and their page."""
