"""Rounds that aim at faults which lbforge once had: the seed, the shape, and what they draw."""

KEPT = [
    # A snapshot that was run again left the killed one's task container.
    (634, "v1.34.3:cp1,cp2,cp3,w1,w2", "snapshot | kill-cli | step 4 + 0.3 s"),
    # A member that died between two others' turns could go unnoticed.
    (2112, "v1.34.3:cp1,cp2,cp3,w1,w2", "flag of etcd | power-off cp1 for 12 s | step 10 + 0 s"),
]
