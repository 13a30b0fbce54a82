use std::sync::{Arc, Weak};
use std::time::Duration;

use pillion_journal::{Error, TokenRow};
use pillion_wire::Timestamp;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Auth, Caller, Callers, Projects, Role, Shared, hash, mint};

/// What a new token is to allow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// The name under which its calls are recorded.
    pub subject: String,
    /// What it may do.
    pub role: Role,
    /// Where it may do it.
    pub projects: Projects,
}

/// A stored token, without the token itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TokenInfo {
    /// Names it for revoking. It is no secret.
    pub id: String,
    /// The name under which its calls are recorded.
    pub subject: String,
    /// What it may do.
    pub role: Role,
    /// Where it may do it.
    pub projects: Projects,
    /// When it was made.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub created: Timestamp,
    /// When it was revoked.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub revoked: Option<Timestamp>,
}

impl Auth {
    /// Makes a token that works at once. Only its hash is stored, so it cannot be shown again.
    pub async fn create_token(&self, new: NewToken) -> Result<(TokenInfo, SecretString), Error> {
        let subject = new.subject.trim();
        if subject.is_empty() || subject.len() > 256 || subject.contains(char::is_control) {
            return Err(Error::Invalid("the subject must be 1 to 256 bytes on one line".into()));
        }
        let token = mint();
        let hash = hash(token.expose_secret().as_bytes());
        let (role, projects) = (new.role.to_string(), Vec::from(new.projects));
        let row = self.0.journal.create_token(hash, subject, &role, &projects).await?;
        self.reload().await?;
        let info =
            describe(row).ok_or_else(|| Error::Invalid("the token has no project".into()))?;
        Ok((info, token))
    }

    /// The stored tokens, revoked ones too.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        Ok(self.0.journal.tokens().await?.into_iter().filter_map(describe).collect())
    }

    /// Revokes a stored token: at once here, and within a second on other nodes of the store.
    pub async fn revoke_token(&self, id: &str) -> Result<(), Error> {
        self.0.journal.revoke_token(id).await?;
        self.reload().await
    }

    pub(super) async fn reload(&self) -> Result<(), Error> {
        let _turn = self.0.reloading.lock().await;
        let rows = self.0.journal.tokens().await?;
        let before = self.0.stored.read().clone();
        let live = rows.into_iter().filter(|row| row.revoked.is_none()).filter_map(|row| {
            let hash = row.secret_sha256;
            let caller = before.get(&hash).cloned().or_else(|| {
                let TokenInfo { subject, role, projects, .. } = describe(row)?;
                Some(Arc::new(Caller::new(&subject, role, projects)))
            });
            Some((hash, caller?))
        });
        let now: Callers = live.collect();
        for (_, caller) in before.iter().filter(|(hash, _)| !now.contains_key(*hash)) {
            caller.revoked.cancel();
        }
        *self.0.stored.write() = now;
        Ok(())
    }
}

/// Picks up what other processes change. While the store is down, the last reading stands.
pub(super) async fn follow(auth: Weak<Shared>) {
    let mut failing = false;
    loop {
        tokio::time::sleep(Duration::from_millis(750)).await;
        let Some(shared) = auth.upgrade() else { return };
        let result = Auth(shared).reload().await;
        if let (Err(error), false) = (&result, failing) {
            tracing::warn!("cannot read the stored tokens: {error}");
        }
        failing = result.is_err();
    }
}

/// A row that this release cannot read grants nothing.
fn describe(row: TokenRow) -> Option<TokenInfo> {
    let TokenRow { id, subject, role, projects, created, revoked, .. } = row;
    let (role, projects) = (role.parse().ok()?, projects.try_into().ok()?);
    Some(TokenInfo { id, subject, role, projects, created, revoked })
}
