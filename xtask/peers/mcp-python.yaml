registry: pypi
as_of: "2027-01-02"
packages: [mcp==2.4.1]
