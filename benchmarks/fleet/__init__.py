"""An unchanged `up` over many SSH hosts behind one bastion. Start at `__main__.py`."""
