"""One module or package for each phase."""
