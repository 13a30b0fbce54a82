//! What each `sslmode` means.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode::{self, Disable, Prefer, Require};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::wrong;
use crate::error::Result;

/// The options `sslmode`, `sslrootcert`, and `sslcert` with `sslkey`.
pub(super) struct Tls {
    pub mode: Option<String>,
    pub roots: Option<String>,
    pub identity: [Option<PathBuf>; 2],
}

impl Tls {
    /// The ways to connect, in order, and the connector.
    pub fn build(self) -> Result<(&'static [SslMode], MakeRustlsConnect)> {
        let system = self.roots.as_deref() == Some("system");
        let mode = self.mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" });
        let modes: &[SslMode] = match mode {
            "disable" => &[Disable],
            "allow" => &[Disable, Require],
            "prefer" => &[Prefer, Disable],
            "require" | "verify-ca" | "verify-full" => &[Require],
            _ => {
                let known = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(wrong(format!("sslmode must be {known}")));
            }
        };
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let roots = match self.roots.map(PathBuf::from).or(usual.filter(|file| file.exists())) {
            // Anyone can get a certificate from a public authority, so only its name says anything.
            _ if system && mode != "verify-full" => {
                return Err(wrong("sslrootcert=system needs sslmode=verify-full"));
            }
            _ if system => Some(rustls_native_certs::load_native_certs().certs),
            Some(file) if mode != "disable" => Some(certificates("sslrootcert", &file)?),
            None if mode.starts_with("verify") => {
                let needs = "needs sslrootcert=FILE, or sslrootcert=system for a public authority";
                return Err(wrong(format!("sslmode={mode} {needs}")));
            }
            _ => None,
        };
        #[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: roots.map(|roots| {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots.iter().cloned());
                (store, roots)
            }),
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().map_err(wrong)?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity {
            [None, None] => config.with_no_client_auth(),
            [Some(chain), Some(key)] => {
                let key = PrivateKeyDer::from_pem_file(&key)
                    .map_err(|error| wrong(format!("sslkey {}: {error}", key.display())))?;
                config
                    .with_client_auth_cert(certificates("sslcert", &chain)?, key)
                    .map_err(wrong)?
            }
            _ => return Err(wrong("give both sslcert and sslkey, or neither")),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok((modes, MakeRustlsConnect::new(config)))
    }
}

fn certificates(option: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let wrong = |why: String| wrong(format!("{option} {}: {why}", file.display()));
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Checked<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(wrong("it holds no PEM certificate".into())),
        found => found.map_err(|error| wrong(error.to_string())),
    }
}

type Checked<T, E = rustls::Error> = std::result::Result<T, E>;

#[derive(Debug)]
struct Verifier {
    /// Without them, the connection is encrypted and the server may be anyone.
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        if let Some((store, roots)) = &self.roots {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate may be its own root.
            if !roots.iter().any(|root| root == own) {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, store, chain, now, algorithms)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
