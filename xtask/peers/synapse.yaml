registry: pypi
as_of: "2027-01-02"
packages: [matrix-synapse==1.163.2]
