//! The Model Context Protocol on Pillion's bus.
