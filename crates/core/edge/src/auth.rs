//! Tokens, roles and projects.

mod admin;
mod caller;
mod fixed;
mod peer;
mod session;
mod stored;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

pub(crate) use admin::publish;
pub use admin::{admin_token, read_admin_token};
pub use caller::{Caller, Projects, Role};
pub use fixed::StaticTokens;
use http::StatusCode;
use http::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use parking_lot::{Mutex, RwLock};
pub(crate) use peer::Peer;
use pillion_journal::Journal;
pub use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
pub use stored::{NewToken, TokenInfo};

use crate::client::is_loopback;
use crate::server::Access;
use crate::{Dialect, Failure};

/// Decides who a request is from. Clones share their tokens.
///
/// Checking a token, known or not, is one hash and one lookup in memory. The store is read on a
/// timer, and after each change made here.
#[derive(Clone)]
pub struct Auth(Arc<Shared>);

impl Auth {
    /// Accepts `tokens` and those in the journal's store. `project` is the node's own.
    pub async fn new(
        project: &str,
        tokens: StaticTokens,
        journal: Journal,
    ) -> Result<Self, pillion_journal::Error> {
        let auth = Self::assemble(project, tokens, journal, None);
        auth.reload().await?;
        tokio::spawn(stored::follow(Arc::downgrade(&auth.0)));
        Ok(auth)
    }

    /// Takes every program on this machine for an admin, but no web page. A server with this can
    /// only be bound to loopback.
    pub fn disabled(project: &str, journal: Journal) -> Self {
        let everyone = Arc::new(Caller::new("local", Role::Admin, Projects::All));
        Self::assemble(project, StaticTokens::default(), journal, Some(everyone))
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.0.everyone.is_some()
    }

    /// The caller of a request, if `access` lets them in. `certified` is the holder of the
    /// connection's client certificate, who is the caller unless a known token says otherwise.
    pub(crate) fn admit(
        &self,
        head: &Parts,
        access: Access,
        dialect: Dialect,
        certified: Option<&Arc<Caller>>,
    ) -> Result<Arc<Caller>, Failure> {
        let role = match access {
            Access::Open => return Ok(Arc::clone(&self.0.nobody)),
            Access::Optional => {
                let known = self.admit(head, Access::Node(Role::Reader), dialect, certified);
                return Ok(known.unwrap_or_else(|_| Arc::clone(&self.0.nobody)));
            }
            Access::Work => Role::Writer,
            Access::Node(role) | Access::AnyProject(role) => role,
        };
        let caller = match (certified, &self.0.everyone) {
            (Some(holder), _) => match self.identify(head, dialect) {
                Ok(caller) => caller,
                Err(_) => check_site(head).map(|()| Arc::clone(holder))?,
            },
            (None, Some(everyone)) => check_local(head).map(|()| Arc::clone(everyone))?,
            (None, None) => self.identify(head, dialect)?,
        };
        if caller.guest && !matches!(access, Access::Work) {
            let why = format!("{} is not an operator, and may only send work", caller.subject);
            return Err(Failure::forbidden(why));
        }
        caller.require_role(role)?;
        if let Access::Node(_) | Access::Work = access {
            caller.require_project(&self.0.project)?;
        }
        Ok(caller)
    }

    /// Each place is tried, since a model client may hold its provider's key in one of them.
    fn identify(&self, head: &Parts, dialect: Dialect) -> Result<Arc<Caller>, Failure> {
        static API_KEY: HeaderName = HeaderName::from_static("x-api-key");
        let mut offered = false;
        let mut known = |token: &[u8]| {
            offered = true;
            let hash = hash(token.trim_ascii());
            (self.0.fixed.get(&hash).cloned())
                .or_else(|| self.0.stored.read().get(&hash).cloned())
                .or_else(|| self.0.sessions.caller(&hash))
        };
        let bearer = head.headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
        });
        let caller = bearer
            .and_then(&mut known)
            .or_else(|| known(head.headers.get(&API_KEY)?.as_bytes()))
            .or_else(|| {
                let query = head.uri.query().filter(|_| dialect.token_in_query)?;
                let (_, token) =
                    form_urlencoded::parse(query.as_bytes()).find(|p| p.0 == "token")?;
                known(token.as_bytes())
            });
        caller.ok_or_else(|| {
            let message = match offered {
                true => "the token is unknown or revoked",
                false => "send a token in the Authorization header, with the scheme Bearer",
            };
            Failure::new(StatusCode::UNAUTHORIZED, message)
        })
    }

    fn assemble(
        project: &str,
        StaticTokens(fixed): StaticTokens,
        journal: Journal,
        everyone: Option<Arc<Caller>>,
    ) -> Self {
        Self(Arc::new(Shared {
            project: project.into(),
            everyone,
            nobody: Arc::new(Caller::new("anonymous", Role::Reader, Projects::Only(Vec::new()))),
            fixed,
            stored: RwLock::default(),
            certified: Mutex::default(),
            sessions: session::Sessions::default(),
            reloading: tokio::sync::Mutex::default(),
            journal,
        }))
    }
}

struct Shared {
    project: String,
    /// The caller of every request, when no token is asked for.
    everyone: Option<Arc<Caller>>,
    /// The caller of open routes.
    nobody: Arc<Caller>,
    fixed: Callers,
    stored: RwLock<Callers>,
    /// The holders of certificates that are connected, by subject and whether they are operators.
    certified: Mutex<HashMap<(String, bool), Weak<Caller>>>,
    sessions: session::Sessions,
    /// Held from reading the store to applying it, so that an old reading never undoes a new one.
    reloading: tokio::sync::Mutex<()>,
    journal: Journal,
}

/// By the hash of their token, so that the time a lookup takes tells nothing about a token.
type Callers = HashMap<[u8; 32], Arc<Caller>, foldhash::fast::RandomState>;

fn hash(token: &[u8]) -> [u8; 32] {
    Sha256::digest(token).into()
}

/// A new token of 192 random bits. Its prefix lets redaction find it.
pub fn mint() -> SecretString {
    let mut random = [0_u8; 24];
    getrandom::fill(&mut random).expect("the system gives random numbers");
    format!("pillion_{}", random.map(|byte| format!("{byte:02x}")).concat()).into()
}

fn fits_header(token: &str) -> bool {
    !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())
}

/// A browser shows its client certificate for any page that asks it to.
fn check_site(head: &Parts) -> Result<(), Failure> {
    check_browser(head)?;
    let Some(origin) = head.headers.get(ORIGIN) else { return Ok(()) };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://")?.1.parse().ok());
    let host = head.headers.get(HOST);
    let own = |from: &Authority| host.is_some_and(|host| host == from.as_str());
    match origin {
        Some(from) if own(&from) || is_loopback(from.host()) => Ok(()),
        _ => Err(Failure::forbidden("requests from other origins are refused")),
    }
}

/// A web page can reach loopback too: across origins, or under a name of its own that it points here.
fn check_local(head: &Parts) -> Result<(), Failure> {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host())) {
        return Err(Failure::forbidden("without authentication, Host must name loopback"));
    }
    let own = |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from == host);
    if head.headers.get(ORIGIN).is_some_and(|origin| !origin.to_str().is_ok_and(own)) {
        return Err(Failure::forbidden("without authentication, other origins are refused"));
    }
    check_browser(head)
}

/// A browser also says when a page on another port asks, and when a link or an image does, which
/// send no `Origin`.
fn check_browser(head: &Parts) -> Result<(), Failure> {
    match head.headers.get("sec-fetch-site") {
        Some(site) if site != "same-origin" && site != "none" => {
            Err(Failure::forbidden("requests from other sites' pages are refused"))
        }
        _ => Ok(()),
    }
}
