"""What the stages store: where it lies, what it was made from, and whether it is current."""
