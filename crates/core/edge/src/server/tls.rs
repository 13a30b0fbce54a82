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

/// What each file is and where: the certificate, the key, and perhaps the clients' authority.
type Paths = Vec<(&'static str, PathBuf)>;

struct Current {
    /// What the last reading found, good or not.
    seen: Option<Vec<PemFile>>,
    acceptor: TlsAcceptor,
}

impl Tls {
    /// Reads a PEM certificate chain, leaf first, and its PEM key. They may be one file.
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self, SetupError> {
        Self::new(&[certificate, key], None)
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
        Self::new(&[certificate, key, client_ca], operators)
    }

    fn new(paths: &[&Path], operators: Option<Vec<String>>) -> Result<Self, SetupError> {
        let names = ["TLS certificate", "TLS key", "client CA"].into_iter();
        let paths = names.zip(paths.iter().map(PathBuf::from)).collect();
        let files = read(&paths)?;
        let current = Mutex::new(Current { acceptor: acceptor(&files)?, seen: Some(files) });
        Ok(Self(Arc::new(Shared { paths, operators, current })))
    }

    /// The acceptor for the files as they are now. Reading them costs far less than a handshake.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let mut current = self.0.current.lock();
        let files = read(&self.0.paths);
        if files.as_ref().ok() != current.seen.as_ref() {
            current.seen = None;
            match files.and_then(|files| acceptor(current.seen.insert(files))) {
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

fn read(paths: &Paths) -> Result<Vec<PemFile>, SetupError> {
    paths.iter().map(|(what, path)| PemFile::read(what, path)).collect()
}

fn acceptor(files: &[PemFile]) -> Result<TlsAcceptor, SetupError> {
    let (chain, key) = (files[0].certificates()?, files[1].key()?);
    let provider = Arc::new(crypto_provider());
    let clients = match files.get(2) {
        Some(ca) => {
            WebPkiClientVerifier::builder_with_provider(ca.anchors()?.into(), provider.clone())
                .build()
                .map_err(|error| ca.error(error))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map_err(|error| files[1].mismatch(&files[0], error))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
pub(crate) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
