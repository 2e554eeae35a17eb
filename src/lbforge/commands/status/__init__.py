"""`status`: how the cluster is, whatever the cluster file asks for next. It changes nothing."""
