use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::SetupError;

/// A server's certificate and key.
#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Reads a PEM certificate chain, leaf first, and its PEM key. They may be one file.
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self, SetupError> {
        let chain = read("TLS certificate", certificate, |text| {
            let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let private = read("TLS key", key, PrivateKeyDer::from_pem_slice)?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|error| {
                let why = format!("it does not go with {}: {error}", certificate.display());
                SetupError::file("TLS key", key, why)
            })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
pub(crate) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read<T>(
    what: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, SetupError> {
    let text = std::fs::read(path).map_err(|error| SetupError::file(what, path, error))?;
    // The parser's own errors can quote a line of the key.
    parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            SetupError::file(what, path, "it holds none in unencrypted PEM")
        }
        _ => SetupError::file(what, path, "its PEM is damaged"),
    })
}
