//! Whom outbound connections trust, and as whom they are made.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use reqwest::{Certificate, Client, Identity, Url};
use rustls::sign::CertifiedKey;

use super::{build, builder, is_local};
use crate::SetupError;
use crate::pem::PemFile;
use crate::server::crypto_provider;

static TRUSTED: Mutex<Vec<Certificate>> = Mutex::new(Vec::new());

/// Has this process trust the authorities in the PEM file `ca`, beside the system's. Call it before
/// the first HTTPS request, whose client is kept.
pub fn trust(ca: &Path) -> Result<(), SetupError> {
    let anchors = anchors(ca)?;
    TRUSTED.lock().extend(anchors);
    Ok(())
}

pub(super) fn trusted() -> Vec<Certificate> {
    TRUSTED.lock().clone()
}

/// The TLS settings of a client of its own.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Trusts the authorities in this PEM file, and no others.
    pub ca: Option<PathBuf>,
    /// The PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Takes any server that `ca` has certified, under whatever name.
    pub any_name: bool,
}

impl Tls {
    /// A client for `url` and other paths of its origin, otherwise like [`for_url`](super::for_url).
    pub fn client(&self, url: &Url) -> Result<Client, SetupError> {
        let mut client = builder(url.scheme() == "https" && self.ca.is_none(), is_local(url), true);
        match &self.ca {
            Some(ca) => client = client.tls_certs_only(anchors(ca)?),
            None if self.any_name => {
                return Err(SetupError("a server's name can go unchecked only with a CA".into()));
            }
            None => {}
        }
        if let Some((certificate, key)) = &self.identity {
            client = client.identity(identity(certificate, key)?);
        }
        build(client.tls_danger_accept_invalid_hostnames(self.any_name))
            .map_err(|error| SetupError(error.message))
    }
}

fn anchors(path: &Path) -> Result<Vec<Certificate>, SetupError> {
    let file = PemFile::read("CA", path)?;
    file.anchors()?;
    let certificates = file.certificates()?;
    certificates.iter().map(|der| Certificate::from_der(der).map_err(|e| file.error(e))).collect()
}

fn identity(certificate: &Path, key: &Path) -> Result<Identity, SetupError> {
    let certificate = PemFile::read("client certificate", certificate)?;
    let key = PemFile::read("client key", key)?;
    CertifiedKey::from_der(certificate.certificates()?, key.key()?, &crypto_provider())
        .map_err(|error| key.mismatch(&certificate, error))?;
    Identity::from_pem(&[certificate.text(), b"\n", key.text()].concat())
        .map_err(|error| key.mismatch(&certificate, error))
}
