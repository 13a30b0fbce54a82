registry: conda-forge
packages: ["llama.cpp=9222=cpu*"]
