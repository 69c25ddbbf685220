"""Which statistic is computed on which rows, and under what name it is published."""
