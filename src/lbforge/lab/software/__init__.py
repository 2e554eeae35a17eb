"""Building and fetching what a lab's hosts run."""
