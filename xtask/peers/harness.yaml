# What the suites and the benchmark runner import, and the Python linters.
registry: pypi
as_of: "2027-01-02"
packages:
  - anyio==4.17.0
  - httpx==0.29.0
  - jsonschema==4.26.0
  - mypy==2.5.0
  - nats-py==2.17.0
  - openagentio==0.3.0
  - playwright==1.66.1
  - psutil==7.2.2
  - pytest==9.2.0
  - pytest-timeout==2.4.0
  - ruff==0.17.8
  - trustme==1.2.1
