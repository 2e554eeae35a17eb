"""`lbforge etcd`: snapshots, restores and defragmentation."""
