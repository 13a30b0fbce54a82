registry: pypi
as_of: "2027-01-02"
packages: [openapi-spec-validator==0.9.0, pyyaml==6.0.3]
