"""What the components put their processes together from."""
