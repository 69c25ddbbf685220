"""What every stage shares: the study file, table schemas and storage. Imports no engine."""

__version__ = "0.3.0"
