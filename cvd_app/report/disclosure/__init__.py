"""Disclosure control. Sections see results only as they leave this package.

Counts are rounded as `cvd_core.disclosure` says, and a hidden one is NaN. Whatever could be solved
for the exact counts, such as a proportion, an odds ratio or a curve, is computed again from the
rounded ones. The exact report takes the same tables, unprotected, so sections know no difference.
"""
