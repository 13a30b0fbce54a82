use std::sync::Arc;

use pillion_journal::secrets;
use secrecy::{ExposeSecret, SecretString};

use super::{Caller, Callers, Projects, Role, fits_header, hash};
use crate::SetupError;

/// Tokens that hold for the life of the process.
#[derive(Default)]
pub struct StaticTokens(pub(super) Callers);

impl StaticTokens {
    /// Reads `token:subject:role:projects` entries, split by `;` or line breaks. An error names an
    /// entry by its place and quotes none of it.
    pub fn parse(text: &str) -> Result<Self, SetupError> {
        let mut tokens = Self::default();
        let entries = text.trim_start_matches('\u{feff}').split([';', '\n']).map(str::trim);
        for (place, entry) in (1..).zip(entries.filter(|entry| !entry.is_empty())) {
            let named = |why| SetupError(format!("PILLION_TOKENS, entry {place}: {why}"));
            tokens.add_entry(entry).map_err(named)?;
        }
        Ok(tokens)
    }

    /// Adds `token` as the subject `admin`, with every right.
    #[must_use]
    pub fn with_admin(mut self, token: &SecretString) -> Self {
        self.add(token.expose_secret(), Caller::new("admin", Role::Admin, Projects::All));
        self
    }

    fn add_entry(&mut self, entry: &str) -> Result<(), &'static str> {
        let fields: Vec<_> = entry.splitn(4, ':').map(str::trim).collect();
        let [token, subject, role, projects] = fields[..] else {
            return Err("it must be token:subject:role:projects");
        };
        if !fits_header(token) {
            return Err("the token must be printable ASCII without spaces");
        }
        if subject.is_empty() {
            return Err("the subject is empty");
        }
        match self.add(token, Caller::new(subject, role.parse()?, projects.parse()?)) {
            Some(_) => Err("an earlier entry has the same token"),
            None => Ok(()),
        }
    }

    fn add(&mut self, token: &str, caller: Caller) -> Option<Arc<Caller>> {
        secrets::register(token);
        self.0.insert(hash(token.as_bytes()), Arc::new(caller))
    }
}
