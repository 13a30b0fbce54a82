#!/bin/sh
# Stands in for cargo while maturin builds the wheel. Maturin asks for its one package, for which
# cargo would choose other features and so compile most dependencies again. This builds $BUILD, the
# selection that xtask has already built, and maturin finds its library among the results.
if [ "$1" = rustc ]; then
    exec "$REAL_CARGO" build --lib $BUILD --message-format json-render-diagnostics
fi
exec "$REAL_CARGO" "$@"
