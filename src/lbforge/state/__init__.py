"""The state file: what a cluster needs that neither its file nor its hosts can tell."""
