"""Readers of the tables and lists that users bring."""
