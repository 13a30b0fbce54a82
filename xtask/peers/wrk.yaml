registry: debian
suite: bookworm
packages: [wrk=4.1.*, libluajit-5.1-2]
