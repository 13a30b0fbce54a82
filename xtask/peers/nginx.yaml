registry: debian
suite: bookworm
packages: [nginx=1.22.*]
