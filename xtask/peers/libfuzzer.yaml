registry: debian
suite: bookworm
packages: [libclang-rt-14-dev]
