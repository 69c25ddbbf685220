"""The `ukb` format: UK Biobank's participant table and its record-level tables."""
