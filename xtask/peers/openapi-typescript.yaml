# It needs the compiler's JavaScript API, and asks for TypeScript 5.
registry: npm
as_of: "2027-01-02"
packages: [openapi-typescript@7.13.0, typescript@5.9.3]
