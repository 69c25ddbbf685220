"""The Keras networks: their one definition, their initial weights and their model folders."""
