"""Certificate authorities, and the certificates derived from them."""
