"""The networks that turn a cropped photograph into features, one family a file."""
