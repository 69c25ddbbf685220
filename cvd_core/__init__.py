"""What every stage shares: the study file, table schemas and storage. Imports no engine."""
