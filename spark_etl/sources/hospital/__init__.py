"""The `tables` format: a hospital's own extract."""
