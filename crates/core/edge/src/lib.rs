//! What Pillion's doors and bridges share: auth, secrets, TLS, limits and HTTP plumbing.
