use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, ServerConnection};
use tokio_rustls::TlsAcceptor;

use crate::SetupError;
use crate::auth::Peer;
use crate::pem::PemFile;

/// A server's certificate and key, and the authority of its clients.
///
/// The files are read again for each new connection, so they can be renewed in place. While they
/// cannot be used, as when only one of a pair has been replaced, the last good set is served.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    paths: Paths,
    operators: Option<Vec<String>>,
    current: Mutex<Current>,
}

struct Paths {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

struct Current {
    /// What the last reading found, good or not.
    seen: Option<Files>,
    acceptor: TlsAcceptor,
}

#[derive(PartialEq)]
struct Files {
    certificate: PemFile,
    key: PemFile,
    client_ca: Option<PemFile>,
}

impl Tls {
    /// Reads a PEM certificate chain, leaf first, and its PEM key. They may be one file.
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self, SetupError> {
        Self::new(Paths { certificate: certificate.into(), key: key.into(), client_ca: None }, None)
    }

    /// The same, for a server that takes only clients with a certificate from `client_ca`.
    ///
    /// Each of them is an operator. If `operators` is given, only a certificate that bears one of
    /// those names is, and the others are [guests](crate::auth::Caller::guest).
    pub fn mutual(
        certificate: &Path,
        key: &Path,
        client_ca: &Path,
        operators: Option<Vec<String>>,
    ) -> Result<Self, SetupError> {
        let client_ca = Some(client_ca.into());
        Self::new(Paths { certificate: certificate.into(), key: key.into(), client_ca }, operators)
    }

    fn new(paths: Paths, operators: Option<Vec<String>>) -> Result<Self, SetupError> {
        let files = paths.read()?;
        let current = Mutex::new(Current { acceptor: files.acceptor()?, seen: Some(files) });
        Ok(Self(Arc::new(Shared { paths, operators, current })))
    }

    /// The acceptor for the files as they are now. Reading them costs far less than a handshake.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let mut current = self.0.current.lock();
        let files = self.0.paths.read();
        if files.as_ref().ok() != current.seen.as_ref() {
            let (seen, renewed) = match files {
                Ok(files) => {
                    let renewed = files.acceptor();
                    (Some(files), renewed)
                }
                Err(error) => (None, Err(error)),
            };
            current.seen = seen;
            match renewed {
                Ok(acceptor) => current.acceptor = acceptor,
                Err(error) => tracing::warn!("{error}; serving the certificates read before"),
            }
        }
        current.acceptor.clone()
    }

    /// The client, if it has shown a certificate. The handshake has verified it.
    pub(super) fn peer(&self, connection: &ServerConnection) -> Option<Peer> {
        Some(Peer::new(connection.peer_certificates()?.first()?, self.0.operators.as_deref()))
    }
}

impl Paths {
    fn read(&self) -> Result<Files, SetupError> {
        let client_ca = self.client_ca.as_ref().map(|path| PemFile::read("client CA", path));
        Ok(Files {
            certificate: PemFile::read("TLS certificate", &self.certificate)?,
            key: PemFile::read("TLS key", &self.key)?,
            client_ca: client_ca.transpose()?,
        })
    }
}

impl Files {
    fn acceptor(&self) -> Result<TlsAcceptor, SetupError> {
        let (chain, key) = (self.certificate.certificates()?, self.key.key()?);
        let provider = Arc::new(crypto_provider());
        let clients = match &self.client_ca {
            Some(ca) => {
                WebPkiClientVerifier::builder_with_provider(ca.anchors()?.into(), provider.clone())
                    .build()
                    .map_err(|error| ca.error(error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_client_cert_verifier(clients).with_single_cert(chain, key)
            })
            .map_err(|error| self.key.mismatch(&self.certificate, error))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
pub(crate) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
