//! A local certificate authority, and the certificates that mutual TLS needs.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use tempfile::NamedTempFile;

const DAY: Duration = Duration::from_secs(86_400);

/// How long an authority is valid.
const AUTHORITY_DAYS: u32 = 3650;

/// The name of the authority that a [`Plan`] makes.
const AUTHORITY: &str = "Pillion local CA";

/// Why certificates could not be made. Nothing has been written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A certificate and its key, in PEM.
pub struct Pair {
    /// The certificate.
    pub cert: String,
    /// Its private key.
    pub key: String,
}

/// A certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    days: u32,
}

impl Authority {
    /// A new authority, whose certificates are valid for a year.
    pub fn new(name: &str) -> Result<Self, Error> {
        let (params, key) = (authority(name), KeyPair::generate()?);
        let pem = params.self_signed(&key)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), pem, days: 365 })
    }

    /// Its certificate.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// A certificate for a server at these host names and addresses.
    pub fn server(&self, hosts: &[&str]) -> Result<Pair, Error> {
        let hosts: Vec<_> = hosts.iter().map(|name| host(name)).collect::<Result<_, _>>()?;
        let first = hosts.first().ok_or_else(|| Error("a server needs a host name".into()))?;
        let mut params = params(first, self.days);
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A certificate for the client `subject`.
    pub fn client(&self, subject: &str) -> Result<Pair, Error> {
        self.issue(params(subject, self.days), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Pair, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Pair { cert: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }

    /// The authority that a [`Plan`] has left in `dir`, if there is one.
    fn open(dir: &Path) -> Result<Option<Self>, Error> {
        let [cert, key] = ["ca.crt", "ca.key"].map(|name| dir.join(name));
        if !cert.exists() && !key.exists() {
            return Ok(None);
        }
        let read =
            |path: &Path| fs::read_to_string(path).map_err(|error| failed("read", path, &error));
        let (pem, text) = (read(&cert)?, read(&key)?);
        let foreign = || {
            let (cert, key) = (cert.display(), key.display());
            Error(format!(
                "{cert} and {key} are not a CA that this command made; use another folder"
            ))
        };
        let key = KeyPair::from_pem(text.trim_start_matches('\u{feff}')).map_err(|_| foreign())?;
        // Both stand in the certificate as plain bytes, and they are all that signing takes from it.
        let der = pem::parse(&pem).map_err(|_| foreign())?.into_contents();
        let holds = |part: &[u8]| der.windows(part.len()).any(|window| window == part);
        if !holds(key.public_key_raw()) || !holds(AUTHORITY.as_bytes()) {
            return Err(foreign());
        }
        Ok(Some(Self { issuer: Issuer::new(authority(AUTHORITY), key), pem, days: 365 }))
    }
}

/// The files to make in one folder.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The names of `server.crt`. With none, it is not made.
    pub hosts: Vec<String>,
    /// The subjects of client certificates. Each names its files too.
    pub clients: Vec<String>,
    /// How long these certificates are valid.
    pub days: u32,
    /// Whether to replace certificates that are there. The authority is never replaced.
    pub renew: bool,
}

impl Default for Plan {
    /// A server on this machine, and the client `operator`.
    fn default() -> Self {
        let hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
        Self { hosts, clients: vec!["operator".into()], days: 365, renew: false }
    }
}

impl Plan {
    /// Writes `NAME.crt` and `NAME.key` for each, signed by the authority in `dir`, which is made if
    /// it is not there. Keys are for their owner alone. Gives the files written.
    pub fn write(&self, dir: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut pairs = Vec::new();
        let mut ca = match Authority::open(dir)? {
            Some(ca) => ca,
            None => {
                let ca = Authority::new(AUTHORITY)?;
                pairs.push((
                    "ca",
                    Pair { cert: ca.pem.clone(), key: ca.issuer.key().serialize_pem() },
                ));
                ca
            }
        };
        ca.days = self.days.min(AUTHORITY_DAYS);
        if !self.hosts.is_empty() {
            let hosts: Vec<_> = self.hosts.iter().map(String::as_str).collect();
            pairs.push(("server", ca.server(&hosts)?));
        }
        for name in &self.clients {
            check_client(name, pairs.iter().map(|(name, _)| *name).chain(["ca", "server"]))?;
            pairs.push((name, ca.client(name)?));
        }

        let files = pairs.into_iter().flat_map(|(name, Pair { cert, key })| {
            [
                (dir.join(format!("{name}.crt")), cert, 0o644),
                (dir.join(format!("{name}.key")), key, 0o600),
            ]
        });
        let files: Vec<_> = files.collect();
        if let Some((path, ..)) = files.iter().find(|(path, ..)| !self.renew && path.exists()) {
            return Err(Error(format!("{} is already there; --renew replaces it", path.display())));
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.map_err(|error| failed("make", dir, &error))?;
        let drafts = files.iter().map(|(path, text, mode)| {
            draft(dir, text, *mode).map_err(|error| failed("write", path, &error))
        });
        for (draft, (path, ..)) in drafts.collect::<Result<Vec<_>, _>>()?.into_iter().zip(&files) {
            let placed =
                if self.renew { draft.persist(path) } else { draft.persist_noclobber(path) };
            placed.map_err(|error| failed("write", path, &error.error))?;
        }
        Ok(files.into_iter().map(|(path, ..)| path).collect())
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self(format!("cannot make a certificate: {error}"))
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = params(name, AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn params(name: &str, days: u32) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), SystemTime::now());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // A day early, for clocks that are behind.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    params
}

/// A name in a certificate has no trailing dot, and an address no brackets.
fn host(given: &str) -> Result<String, Error> {
    let host = given.trim().trim_end_matches('.').trim_matches(['[', ']']).to_ascii_lowercase();
    let label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_name = host.strip_prefix("*.").unwrap_or(&host).split('.').all(label);
    if is_name || host.parse::<std::net::IpAddr>().is_ok() {
        return Ok(host);
    }
    Err(Error(format!(
        "{given:?} is not a host name or an address; give it without scheme or port"
    )))
}

fn check_client<'a>(name: &str, mut taken: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.@".contains(c);
    if name.is_empty() || name.len() > 64 || name.starts_with('.') || !name.chars().all(allowed) {
        let rule = "up to 64 letters, digits, `-`, `_`, `.` and `@`";
        return Err(Error(format!("{name:?} cannot name a client; use {rule}")));
    }
    if taken.any(|taken| taken.eq_ignore_ascii_case(name)) {
        return Err(Error(format!("the files of the client {name:?} would replace another's")));
    }
    Ok(())
}

fn draft(dir: &Path, text: &str, mode: u32) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> Error {
    Error(format!("cannot {verb} {}: {error}", path.display()))
}
