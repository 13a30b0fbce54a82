# LangGraph with its own MCP adapters, which need the first generation of the MCP SDK.
registry: pypi
as_of: "2027-01-02"
packages:
  - langchain==1.7.1
  - langchain-mcp-adapters==0.3.2
  - langchain-openai==1.8.11
  - langgraph==1.3.6
  - mcp==1.30.0
