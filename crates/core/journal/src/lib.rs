//! Pillion's journal: events, redaction, stores, the recorder and the run view.
