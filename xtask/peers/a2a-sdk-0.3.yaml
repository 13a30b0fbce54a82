registry: pypi
as_of: "2027-01-02"
packages: ["a2a-sdk[http-server]==0.3.26", uvicorn]
