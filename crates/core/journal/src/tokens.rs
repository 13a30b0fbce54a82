//! The tokens that a store holds. What a role allows is decided above the journal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Journal;
use crate::error::Result;
use crate::event::nanos;
use crate::store::ask;

/// A token as it is stored: never the secret itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRow {
    /// Names the token in listings. It grants nothing.
    pub id: String,
    /// The SHA-256 of the secret.
    pub secret_sha256: [u8; 32],
    /// Who holds it.
    pub subject: String,
    /// What they may do.
    pub role: String,
    /// Where they may do it.
    pub projects: Vec<String>,
    /// When it was made.
    pub created: Timestamp,
    /// When it stopped being valid.
    pub revoked: Option<Timestamp>,
}

impl Journal {
    /// Stores a new token durably.
    #[doc(hidden)]
    pub async fn create_token(
        &self,
        secret_sha256: [u8; 32],
        subject: &str,
        role: &str,
        projects: &[String],
    ) -> Result<TokenRow> {
        let token = TokenRow {
            // The random end of a UUID: short enough to type.
            id: uuid::Uuid::now_v7().simple().to_string().split_off(20),
            secret_sha256,
            subject: subject.into(),
            role: role.into(),
            projects: projects.into(),
            created: Timestamp::now(),
            revoked: None,
        };
        ask!(self.store, |db| db.add_token(&token).map(|()| token))
    }

    /// Every token, revoked ones too, oldest first.
    #[doc(hidden)]
    pub async fn tokens(&self) -> Result<Vec<TokenRow>> {
        ask!(self.store, urgent, |db| db.tokens())
    }

    /// Revokes a token, and says whether there is one with this id.
    #[doc(hidden)]
    pub async fn revoke_token(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        ask!(self.store, urgent, |db| db.revoke_token(&id, nanos(Timestamp::now())))
    }
}
