"""The settings that lbforge gives the agent, and how they are read."""
