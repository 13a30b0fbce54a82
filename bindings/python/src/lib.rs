//! The native part of the `pillion` Python package.
