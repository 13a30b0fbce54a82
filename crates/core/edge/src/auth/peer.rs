//! Callers that are known by a client certificate.

use std::sync::{Arc, Weak};

use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::{Auth, Caller, Projects, Role, hash};

/// The holder of a verified certificate.
pub(crate) struct Peer {
    subject: String,
    is_operator: bool,
}

impl Peer {
    /// Its subject is the certificate's common name, else its first other name, else its hash.
    pub fn new(certificate: &[u8], operators: Option<&[String]>) -> Self {
        let names = names(certificate).unwrap_or_default();
        let named = |operator: &String| names.iter().any(|name| name == operator.trim());
        let is_operator = operators.is_none_or(|operators| operators.iter().any(named));
        let hashed = || hash(certificate).map(|byte| format!("{byte:02x}")).concat();
        Self { subject: names.into_iter().next().unwrap_or_else(hashed), is_operator }
    }
}

impl Auth {
    /// The caller that `peer` is. Its connections get the same one, and so share its limits.
    pub(crate) fn certified(&self, Peer { subject, is_operator }: Peer) -> Arc<Caller> {
        let (mut known, key) = (self.0.certified.lock(), (subject, is_operator));
        if let Some(caller) = known.get(&key).and_then(Weak::upgrade) {
            return caller;
        }
        let role = if is_operator { Role::Operator } else { Role::Writer };
        let caller = Caller::new(&key.0, role, Projects::Only(vec![self.0.project.clone()]));
        let caller = Arc::new(Caller { guest: !is_operator, ..caller });
        known.retain(|_, caller| caller.strong_count() > 0);
        known.insert(key, Arc::downgrade(&caller));
        caller
    }
}

fn names(certificate: &[u8]) -> Option<Vec<String>> {
    let certificate = Certificate::from_der(certificate).ok()?.tbs_certificate;
    let common = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common = common.filter(|attribute| attribute.oid == COMMON_NAME);
    let common = common.filter_map(|name| String::from_utf8(name.value.value().into()).ok());
    let others = certificate.get::<SubjectAltName>().ok().flatten();
    let others = others.into_iter().flat_map(|(_, names)| names.0).filter_map(|name| match name {
        GeneralName::DnsName(name)
        | GeneralName::UniformResourceIdentifier(name)
        | GeneralName::Rfc822Name(name) => Some(name.to_string()),
        _ => None,
    });
    Some(common.chain(others).filter(|name| !name.is_empty()).collect())
}
