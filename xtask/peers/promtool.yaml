# Debian 12 ships promtool inside the prometheus package.
registry: debian
suite: bookworm
packages: [prometheus=2.42.*]
