"""Running phases, and the ways of changing hosts that phases share."""
