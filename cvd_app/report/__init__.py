"""The study report: one offline page, with its figures and tables as separate files."""
