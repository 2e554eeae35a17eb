"""One module for each command: a tuple of phases, or a query that changes nothing."""
