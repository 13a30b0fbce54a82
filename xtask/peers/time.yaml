registry: debian
suite: bookworm
packages: [time]
