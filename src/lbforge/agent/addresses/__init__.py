"""Addresses for Services: an elected agent lays them out, and every node follows the layout."""
