"""`support-bundle`: what someone else needs to find a fault, and nothing that opens a door."""
