registry: debian
suite: bookworm
packages: [haproxy=2.6.*, liblua5.3-0, libopentracing-c-wrapper0, libopentracing1]
