# Sid keeps one version of each package, so there is none to pin.
registry: debian
suite: sid
packages: [nats-server]
