"""The control-plane endpoint, with a module for each provider."""
