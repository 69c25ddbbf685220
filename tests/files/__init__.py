"""Users' files, and the risk equations."""
