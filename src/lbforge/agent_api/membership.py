"""The files through which lbforge, the agent and keepalived agree on whether a host belongs."""

# Live files of the agent. lbforge writes both, and the agent turns MEMBER into LEFT.
MEMBERSHIP_FILE, ENDPOINT_FILE = "standing", "endpoint"
MEMBER, LEFT = "member", "removed"
