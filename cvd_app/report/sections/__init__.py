"""The parts of the report. Each turns protected results into text, tables and figures."""
