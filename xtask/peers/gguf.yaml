# What fetches the small local model and converts it for llama.cpp.
registry: pypi
as_of: "2027-01-02"
packages: [gguf==0.19.0, huggingface-hub==2.9.0]
