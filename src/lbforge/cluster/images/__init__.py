"""Getting the cluster's builds of its images onto its hosts."""
