registry: npm
as_of: "2027-01-02"
packages: [openclaw@2026.9.6]
