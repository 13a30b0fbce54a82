# Pillion with the embedding model inside, so that a pod downloads nothing.
# This file has not been built. From the repository's root:
#
#   docker build -f examples/deploy/Dockerfile -t pillion .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package pillion

# The two files that Pillion would fetch by itself, against the sums that it pins.
FROM rust:1.95-bookworm AS model
ARG HUB=https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main
WORKDIR /model
RUN curl -fsSLO "$HUB/onnx/model_quantized.onnx" && curl -fsSLO "$HUB/tokenizer.json" \
 && printf '%s  %s\n' \
      afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1 model_quantized.onnx \
      da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0 tokenizer.json \
    | sha256sum --check

# glibc and trust roots, and no shell: a managed agent starts no local process.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/pillion /usr/local/bin/pillion
COPY --from=model /model /usr/share/pillion/model
ENV PILLION_EMBEDDING_MODEL=/usr/share/pillion/model
USER 65532:65532
EXPOSE 8443 9090
ENTRYPOINT ["/usr/local/bin/pillion"]
