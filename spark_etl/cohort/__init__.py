"""The study rules, and the stage that turns records into a cohort."""
