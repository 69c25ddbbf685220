"""The `omop` format: the OMOP Common Data Model, 5.3 or 5.4, in files or in a catalog."""
