registry: pypi
as_of: "2027-01-02"
packages: [anthropic==2.25.0, openai==3.77.0]
