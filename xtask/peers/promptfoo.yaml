registry: npm
as_of: "2027-01-02"
packages: [promptfoo@0.126.0]
