"""One reader a format, each of which turns an export into the same tidy tables."""
