"""The checks of the hosts and the file that come before any change."""
