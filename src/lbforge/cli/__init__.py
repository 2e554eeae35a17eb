"""Commands. Each imports what it needs when it runs, which keeps `--help` fast."""
