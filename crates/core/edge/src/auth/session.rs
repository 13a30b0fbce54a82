//! Sessions for browsers. A code that works once is traded for a token that lives in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{Auth, Caller, Projects, Role, hash, mint};

const CODE_LIFE: Duration = Duration::from_secs(60 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(12 * 60 * 60);

/// The most codes, and the most sessions, of one subject. A further one replaces the oldest.
const MOST: usize = 64;

impl Auth {
    /// A code for one session with the rights of `caller`, but none over tokens. The session ends
    /// no later than the caller's own token or session.
    pub fn invite(&self, caller: &Caller) -> SecretString {
        let mut visitor =
            Caller::new(&caller.subject, caller.role.min(Role::Operator), caller.projects.clone());
        visitor.revoked = caller.revoked.child_token();
        visitor.ingest = Arc::clone(&caller.ingest);
        self.0.sessions.codes.add(Arc::new(visitor), CODE_LIFE)
    }

    /// A code for the person who started this process.
    pub fn invite_owner(&self) -> SecretString {
        self.invite(&Caller::new("admin", Role::Admin, Projects::All))
    }

    /// Uses `code` up, and gives the token of its session.
    pub fn redeem(&self, code: &str) -> Option<SecretString> {
        let Sessions { codes, tokens } = &self.0.sessions;
        let visitor = codes.0.write().remove(&hash(code.as_bytes())).filter(Pass::is_live)?.caller;
        let ended = visitor.revoked.clone();
        tokio::spawn(async move {
            ended.run_until_cancelled(tokio::time::sleep(SESSION_LIFE)).await;
            ended.cancel();
        });
        Some(tokens.add(visitor, SESSION_LIFE))
    }

    /// Ends the session that `caller` came by, if they came by one.
    pub fn sign_out(&self, caller: &Arc<Caller>) {
        let tokens = self.0.sessions.tokens.0.read();
        if tokens.values().any(|pass| Arc::ptr_eq(&pass.caller, caller)) {
            caller.revoked.cancel();
        }
    }
}

#[derive(Default)]
pub(super) struct Sessions {
    codes: Passes,
    tokens: Passes,
}

impl Sessions {
    pub(super) fn caller(&self, token: &[u8; 32]) -> Option<Arc<Caller>> {
        let tokens = self.tokens.0.read();
        tokens.get(token).filter(|pass| pass.is_live()).map(|pass| Arc::clone(&pass.caller))
    }
}

/// By the hash of their secret.
#[derive(Default)]
struct Passes(RwLock<HashMap<[u8; 32], Pass>>);

impl Passes {
    fn add(&self, caller: Arc<Caller>, life: Duration) -> SecretString {
        let (secret, mut passes) = (mint(), self.0.write());
        passes.retain(|_, pass| pass.is_live());
        let own = passes.values().filter(|pass| pass.caller.subject == caller.subject);
        if own.clone().count() >= MOST {
            own.min_by_key(|pass| pass.until).inspect(|oldest| oldest.caller.revoked.cancel());
        }
        let pass = Pass { caller, until: Instant::now() + life };
        passes.insert(hash(secret.expose_secret().as_bytes()), pass);
        secret
    }
}

struct Pass {
    caller: Arc<Caller>,
    until: Instant,
}

impl Pass {
    fn is_live(&self) -> bool {
        Instant::now() < self.until && !self.caller.revoked.is_cancelled()
    }
}
