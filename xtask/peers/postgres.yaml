registry: conda-forge
packages: [postgresql=18.6]
