"""From a file's bytes to plain data, and the types of its values."""
