"""An export of health records, as DataFrames of people, events, measurements and photographs.

A format's `Reader` parses and filters batches of Arrow rows inside Spark's tasks, and then says how
Spark is to join what they yield. `records.read_records` runs it.
"""
