"""What a person touches: the command line, the stages, synthetic data and the reports."""
