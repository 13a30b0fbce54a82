registry: pypi
as_of: "2027-01-02"
packages:
  - fastapi==0.170.9
  - langchain==1.7.1
  - langchain-anthropic==1.9.3
  - langchain-openai==1.8.11
  - langgraph==1.3.6
  - mcp==2.4.1
  - opentelemetry-distro==0.67b1
  - opentelemetry-instrumentation-fastapi==0.67b1
  - opentelemetry-instrumentation-httpx==0.67b1
  - uvicorn==0.58.0
