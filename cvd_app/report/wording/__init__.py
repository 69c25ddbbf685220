"""The facts that the stages recorded, put into words."""
