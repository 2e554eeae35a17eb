"""An etcd that lbforge uses but does not run."""
