registry: npm
as_of: "2027-01-02"
packages:
  - "@modelcontextprotocol/server-everything@2026.8.31"
  - "@modelcontextprotocol/server-filesystem@2026.8.31"
