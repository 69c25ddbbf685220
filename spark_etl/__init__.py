"""Cohorts and statistics on Spark."""
