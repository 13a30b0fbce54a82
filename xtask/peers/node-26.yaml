# OpenClaw needs a newer Node than the other peers.
registry: conda-forge
packages: [nodejs=26.10]
