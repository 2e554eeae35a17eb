"""`lbforge etcd`: saving, listing and restoring snapshots, and defragmenting."""
