//! Certificates and keys in PEM files.

use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::SetupError;

/// A file as it was when it was read.
#[derive(PartialEq)]
pub(crate) struct PemFile {
    what: &'static str,
    path: Box<Path>,
    text: Vec<u8>,
}

impl PemFile {
    /// Errors call the file `what`.
    pub fn read(what: &'static str, path: &Path) -> Result<Self, SetupError> {
        let text = std::fs::read(path).map_err(|error| SetupError::file(what, path, error))?;
        Ok(Self { what, path: path.into(), text })
    }

    /// The file without a byte order mark.
    pub fn text(&self) -> &[u8] {
        self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text)
    }

    /// At least one certificate.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SetupError> {
        match CertificateDer::pem_slice_iter(self.text()).collect::<Result<Vec<_>, _>>() {
            Ok(chain) if chain.is_empty() => Err(self.unreadable(pem::Error::NoItemsFound)),
            chain => chain.map_err(|error| self.unreadable(error)),
        }
    }

    /// Its certificates, as authorities to trust.
    pub fn anchors(&self) -> Result<RootCertStore, SetupError> {
        let mut anchors = RootCertStore::empty();
        for certificate in self.certificates()? {
            anchors.add(certificate).map_err(|error| self.error(error))?;
        }
        Ok(anchors)
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, SetupError> {
        PrivateKeyDer::from_pem_slice(self.text()).map_err(|error| self.unreadable(error))
    }

    /// The error for a key that is not that of `certificate`.
    pub fn mismatch(&self, certificate: &Self, why: impl std::fmt::Display) -> SetupError {
        self.error(format!("it does not go with {}: {why}", certificate.path.display()))
    }

    pub fn error(&self, why: impl std::fmt::Display) -> SetupError {
        SetupError::file(self.what, &self.path, why)
    }

    /// The parser's own errors can quote a line of the key.
    fn unreadable(&self, error: pem::Error) -> SetupError {
        self.error(match error {
            pem::Error::NoItemsFound => "it holds none in unencrypted PEM",
            _ => "its PEM is damaged",
        })
    }
}
