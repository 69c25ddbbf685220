"""The one pipeline that reads, crops and encodes photographs, and the store that it fills."""
