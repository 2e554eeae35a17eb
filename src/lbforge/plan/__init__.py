"""Pure planning: what each host should run, how that differs from what it runs, and when."""
