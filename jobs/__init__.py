"""Entry points for `spark-submit` and `ray job submit`."""
