/// Why the journal could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A value in a request body breaks a rule.
    #[error("{0}")]
    Invalid(String),
    /// A query parameter is wrong.
    #[error("{0}")]
    Query(String),
    /// The caller may not use a project that it named.
    #[error("{0}")]
    Forbidden(String),
    /// The store failed, or is closed.
    #[error("the journal's store failed: {0}")]
    Store(String),
    /// The store was written by a later release, and has been left as it was.
    #[error(
        "the journal has format {found}, and this release reads up to {known}: upgrade Pillion"
    )]
    NewerFormat {
        /// The store's format.
        found: u32,
        /// The newest format that this release knows.
        known: u32,
    },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn store(cause: impl ToString) -> Self {
        Self::Store(cause.to_string())
    }
}
