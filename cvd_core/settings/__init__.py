"""The sections of the study file."""
