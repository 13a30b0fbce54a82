registry: npm
as_of: "2027-01-02"
packages: ["@eslint/js@10.0.1", "@types/node@20.19.43", eslint@10.17.0, prettier@3.10.3, typescript@7.1.2]
