registry: debian
suite: bookworm
packages: [nats-server=2.9.*]
