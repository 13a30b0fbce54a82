registry: pypi
as_of: "2027-01-02"
packages: ["psycopg[binary]==3.3.11"]
