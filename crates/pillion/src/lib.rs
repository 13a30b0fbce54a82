//! Rides behind any AI agent: connects it, records it, learns from it.
