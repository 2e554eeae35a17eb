"""The Service in a management cluster that gives a cluster its control-plane address."""
