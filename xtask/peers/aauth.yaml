registry: pypi
as_of: "2027-01-02"
packages: [aauth==0.5.0]
