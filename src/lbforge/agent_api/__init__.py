"""What lbforge and the programs in the agent's image must agree on."""
