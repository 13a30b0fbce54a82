# The official SDK on the fastest loop and parser that its web server can use.
registry: pypi
as_of: "2027-01-02"
packages: ["a2a-sdk[http-server]==1.4.1", uvicorn, uvloop==0.24.0, httptools==0.9.0]
