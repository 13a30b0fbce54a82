registry: pypi
as_of: "2027-01-02"
packages: [maturin==1.17.3]
