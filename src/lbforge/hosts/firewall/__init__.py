"""Reading a host's firewall, and telling what it would do with a packet."""
