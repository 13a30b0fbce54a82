# The yardstick of the benchmarks, at its fastest. Its MCP bridge needs mcp 1.
registry: pypi
as_of: "2027-01-02"
packages:
  - openagentio[bridge,http,mcp]==0.3.0
  - httptools==0.9.0
  - uvicorn==0.58.0
  - uvloop==0.24.0
