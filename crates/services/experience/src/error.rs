use http::StatusCode;
use pillion_edge::Failure;

/// Why a request about knowledge was refused or has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The project sees no lesson with this id.
    #[error("there is no lesson {0:?}")]
    NotFound(String),
    /// The lesson's state does not allow it.
    #[error("{0}")]
    Conflict(String),
    /// A value breaks a rule, or the store has failed.
    #[error(transparent)]
    Journal(#[from] pillion_journal::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// A wrong value in a body.
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        pillion_journal::Error::Invalid(message.into()).into()
    }

    /// A wrong query parameter.
    pub(crate) fn query(message: impl Into<String>) -> Self {
        pillion_journal::Error::Query(message.into()).into()
    }
}

/// `text` without the space around it, unless it is blank.
pub(crate) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Refuses a blank field of a body.
pub(crate) fn required(name: &str, value: &str) -> Result<()> {
    given(value).map(drop).ok_or_else(|| Error::invalid(format!("{name} is required")))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(_) => Self::not_found(error.to_string()),
            Error::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            Error::Journal(error) => error.into(),
        }
    }
}
