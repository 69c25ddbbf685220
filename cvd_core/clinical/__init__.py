"""Clinical knowledge as data: definitions of diseases, variables and risk equations."""
