"""Training the model family on Ray Train."""
