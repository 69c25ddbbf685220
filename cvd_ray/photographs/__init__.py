"""From the bytes of a file to the square crop that the networks see."""
