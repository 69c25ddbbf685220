"""Scoring on Ray Data: the exported networks, the feature store and the stage."""
