//! Pillion's HTTP and SSE door.
