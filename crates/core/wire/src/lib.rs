//! Pillion's envelope, checked names, error codes and trace context.
