//! Mutual TLS, from both ends.

use std::path::{Path, PathBuf};

use http::Method;
use pillion_edge::Dialect;
use pillion_edge::auth::Role;
use pillion_edge::client::{self, Url};
use pillion_edge::server::{Access, Request, Routes, Server, Serving, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{any_port, auth};

/// A CA in `ca.crt`, and certificates from it for `server`, `ann` and `bob`.
fn certify() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: String, text: String| std::fs::write(dir.path().join(name), text).unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    write("ca.crt".into(), ca.pem());
    for (name, host) in [("server", "localhost"), ("ann", "ann.example"), ("bob", "bob.example")] {
        let (mut params, key) =
            (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        write(format!("{name}.crt"), params.signed_by(&key, &ca).unwrap().pem());
        write(format!("{name}.key"), key.serialize_pem());
    }
    dir
}

fn pair(dir: &TempDir, name: &str) -> (PathBuf, PathBuf) {
    (dir.path().join(format!("{name}.crt")), dir.path().join(format!("{name}.key")))
}

async fn start(dir: &TempDir, operators: Option<&str>) -> (Url, Serving) {
    let ((cert, key), ca) = (pair(dir, "server"), pair(dir, "ca").0);
    let tls = Tls::mutual(&cert, &key, &ca, operators.map(|name| vec![name.into()])).unwrap();
    let server = Server::bind(any_port(), auth().await, Some(tls)).unwrap();
    let who = async |(), request: Request| {
        Ok(format!("{} {}", request.caller.subject, request.caller.role))
    };
    let mut routes = Routes::default();
    routes.group(Dialect::BUS, ()).route(Method::GET, "/work", Access::Work, who).route(
        Method::GET,
        "/record",
        Access::AnyProject(Role::Reader),
        who,
    );
    (format!("https://{}/work", server.address()).parse().unwrap(), server.serve(routes))
}

fn client(ca: &TempDir, identity: Option<(PathBuf, PathBuf)>) -> client::Tls {
    client::Tls { ca: Some(pair(ca, "ca").0), identity, any_name: true }
}

async fn get(tls: &client::Tls, url: &Url) -> Option<String> {
    tls.client(url).unwrap().get(url.clone()).send().await.ok()?.text().await.ok()
}

#[tokio::test]
async fn only_a_certificate_from_the_client_ca_gets_in() {
    let (ours, theirs) = (certify(), certify());
    let (url, _serving) = start(&ours, None).await;
    let ann = client(&ours, Some(pair(&ours, "ann")));
    assert_eq!(get(&ann, &url).await.unwrap(), "ann operator");
    let from_a_page =
        ann.client(&url).unwrap().get(url.clone()).header("origin", "https://a.example");
    assert_eq!(from_a_page.send().await.unwrap().status(), 403);
    for (site, expected) in [("same-origin", 200), ("same-site", 403), ("cross-site", 403)] {
        let request = ann.client(&url).unwrap().get(url.clone()).header("sec-fetch-site", site);
        let from_another_port = request.header("origin", "http://localhost:3000");
        assert_eq!(from_another_port.send().await.unwrap().status(), expected, "{site}");
    }
    assert_eq!(get(&client(&ours, None), &url).await, None);
    assert_eq!(get(&client(&ours, Some(pair(&theirs, "ann"))), &url).await, None);
    assert_eq!(get(&client(&theirs, Some(pair(&ours, "ann"))), &url).await, None);
    assert_eq!(get(&client::Tls { any_name: false, ..ann }, &url).await, None);
}

#[tokio::test]
async fn a_trailing_dot_names_the_same_server() {
    let ours = certify();
    let (url, _serving) = start(&ours, None).await;
    let read = |path: &Path| std::fs::read(path).unwrap();
    let (cert, key) = pair(&ours, "ann");
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(&read(&pair(&ours, "ca").0)).unwrap()])
        .identity(reqwest::Identity::from_pem(&[read(&cert), read(&key)].concat()).unwrap())
        .resolve("localhost.", any_port());
    let url = url.as_str().replace("127.0.0.1", "localhost.");
    assert!(client.build().unwrap().get(url).send().await.unwrap().status().is_success());
    assert!(client::is_loopback("localhost."));
}

#[tokio::test]
async fn named_operators_make_guests_of_the_rest() {
    let ours = certify();
    for name in ["ann", "ann.example"] {
        let (work, _serving) = start(&ours, Some(name)).await;
        let record = work.join("/record").unwrap();
        let [ann, bob] = ["ann", "bob"].map(|name| client(&ours, Some(pair(&ours, name))));
        assert_eq!(get(&ann, &record).await.unwrap(), "ann operator");
        assert_eq!(get(&bob, &work).await.unwrap(), "bob writer");
        assert!(get(&bob, &record).await.unwrap().contains("may only send work"));
    }
}

#[tokio::test]
async fn files_are_renewed_in_place_and_the_last_good_set_stays() {
    let (served, old, new) = (certify(), tempfile::tempdir().unwrap(), certify());
    let copy = |from: &TempDir, to: &TempDir, name: &str| {
        std::fs::copy(from.path().join(name), to.path().join(name)).unwrap();
    };
    ["ca.crt", "ann.crt", "ann.key"].iter().for_each(|name| copy(&served, &old, name));
    let [before, after] = [&old, &new].map(|dir| client(dir, Some(pair(dir, "ann"))));
    let (url, _serving) = start(&served, None).await;

    std::fs::remove_file(served.path().join("ca.crt")).unwrap();
    assert!(get(&before, &url).await.is_some());
    for name in ["ca.crt", "server.crt"] {
        std::fs::write(served.path().join(name), "half a file").unwrap();
        assert!(get(&before, &url).await.is_some());
    }
    copy(&new, &served, "server.crt");
    copy(&new, &served, "ca.crt");
    assert!(get(&before, &url).await.is_some(), "the key is still the old one");
    copy(&new, &served, "server.key");
    assert!(get(&after, &url).await.is_some());
    assert_eq!(get(&client(&new, Some(pair(&old, "ann"))), &url).await, None);
}
