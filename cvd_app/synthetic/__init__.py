"""Made-up people, records and photographs with a known risk."""
