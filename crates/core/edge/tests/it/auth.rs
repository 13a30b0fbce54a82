use std::net::SocketAddr;
use std::time::Duration;

use http::Method;
use pillion_edge::auth::{
    Auth, ExposeSecret, NewToken, Projects, Role, StaticTokens, admin_token, read_admin_token,
};
use pillion_edge::server::{Access, Routes, Server, Serving};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Journal;

use crate::{any_port, auth, status};

fn serve(auth: Auth) -> (SocketAddr, Serving) {
    let mut routes = Routes::default();
    let ok = |(), _| async { Ok::<_, Failure>("ok") };
    routes.group(Dialect::BUS, ()).route(Method::GET, "/open", Access::Open, ok).route(
        Method::GET,
        "/call",
        Access::Node(Role::Writer),
        ok,
    );
    let access = Access::AnyProject(Role::Reader);
    routes.group(Dialect::OBSERVATIONS, ()).route(Method::GET, "/read", access, ok);
    let server = Server::bind(any_port(), auth, None).unwrap();
    (server.address(), server.serve(routes))
}

#[tokio::test]
async fn token_decides_who_gets_in() {
    let (address, _serving) = serve(auth().await);
    for (line, headers, expected) in [
        ("GET /open", "a: b", 200),
        ("HEAD /open", "a: b", 200),
        ("POST /open", "a: b", 401),
        ("GET /call", "a: b", 401),
        ("GET /nowhere", "a: b", 401),
        ("GET /open/../call", "a: b", 401),
        ("GET /call", "authorization: Bearer write-toke", 401),
        ("GET /call", "authorization: Bearer ", 401),
        ("GET /call", "authorization: Basic write-token", 401),
        ("GET /call", "authorization: bEARER  write-token", 200),
        ("GET /call", "authorization: Bearer provider-key\r\nx-api-key: write-token", 200),
        ("GET /call", "x-api-key: read-token", 403),
        ("GET /call", "x-api-key: other-token", 403),
        ("GET /call?token=write-token", "a: b", 401),
        ("GET /read?a=b&token=read%2Dtoken", "a: b", 200),
        ("GET /nowhere", "x-api-key: read-token", 404),
        ("PUT /call", "x-api-key: read-token", 405),
    ] {
        assert_eq!(status(address, line, headers).await, expected, "{line} with {headers}");
    }
}

#[tokio::test]
async fn no_auth_serves_programs_but_not_web_pages() {
    let auth = Auth::disabled("shop", Journal::in_memory().await.unwrap());
    let refused = Server::bind(([0, 0, 0, 0], 0).into(), auth.clone(), None).err().unwrap();
    assert!(refused.to_string().contains("loopback"));
    let (address, _serving) = serve(auth);
    for (headers, expected) in [
        ("host: localhost:7700", 200),
        ("host: [::1]:7700", 200),
        ("host: 127.0.0.1:7700\r\norigin: http://127.0.0.1:7700", 200),
        ("host: 127.0.0.1:7700\r\norigin: http://127.0.0.1:3000", 403),
        ("host: 127.0.0.1:7700\r\norigin: null", 403),
        ("host: 127.0.0.1:7700\r\nsec-fetch-site: none", 200),
        ("host: 127.0.0.1:7700\r\nsec-fetch-site: same-origin", 200),
        ("host: 127.0.0.1:7700\r\nsec-fetch-site: same-site", 403),
        ("host: 127.0.0.1:7700\r\nsec-fetch-site: cross-site", 403),
        ("host: localhost.example\r\norigin: http://localhost.example", 403),
        ("a: b", 403),
    ] {
        assert_eq!(status(address, "GET /call", headers).await, expected, "{headers}");
    }
}

#[tokio::test]
async fn a_code_lasts_an_hour_and_a_session_twelve() {
    let pass_minutes = async |minutes: u64| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60 * minutes)).await;
        tokio::time::resume();
    };
    let auth = auth().await;
    let (address, _serving) = serve(auth.clone());
    let (early, late) = (auth.invite_owner(), auth.invite_owner());
    pass_minutes(50).await;
    let session = auth.redeem(early.expose_secret()).unwrap();
    let session = format!("authorization: Bearer {}", session.expose_secret());
    pass_minutes(10).await;
    assert!(auth.redeem(late.expose_secret()).is_none());
    pass_minutes(11 * 60 + 40).await;
    assert_eq!(status(address, "GET /call", &session).await, 200);
    pass_minutes(10).await;
    assert_eq!(status(address, "GET /call", &session).await, 401);
}

#[tokio::test]
async fn stored_token_reaches_every_node_of_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let node = async || {
        let journal = Journal::open(&dir.path().join("journal.db")).await.unwrap();
        Auth::new("shop", StaticTokens::default(), journal).await.unwrap()
    };
    let auth = node().await;
    let ((here, _here), (there, _there)) = (serve(auth.clone()), serve(node().await));
    let new = NewToken { subject: "ci".into(), role: Role::Writer, projects: Projects::All };
    let (info, token) = auth.create_token(new).await.unwrap();
    let header = format!("x-api-key: {}", token.expose_secret());
    let settles_on = async |expected| {
        assert_eq!(status(here, "GET /call", &header).await, expected);
        while status(there, "GET /call", &header).await != expected {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    settles_on(200).await;
    auth.revoke_token(&info.id).await.unwrap();
    settles_on(401).await;
}

#[test]
fn bad_static_token_is_named_by_place_only() {
    for entry in [
        "hush",
        "hush:me:writer",
        "me:writer:hush:*",
        "hush::writer:*",
        "hush:me:writer:",
        "hush:me:writer:a,*",
        "hush hush:me:writer:*",
        "first-token:me:writer:*",
    ] {
        let error = StaticTokens::parse(&format!("first-token:me:admin:*;{entry}")).err().unwrap();
        let error = error.to_string();
        assert!(error.contains("entry 2") && !error.contains("hush"), "{error}");
    }
}

#[test]
fn starts_at_once_share_one_private_admin_token() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("new/data");
    assert!(read_admin_token(&data).unwrap().is_none());
    let tokens = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| admin_token(&data).unwrap())).map(|t| t.join().unwrap())
    });
    let kept = read_admin_token(&data).unwrap().unwrap();
    assert!(tokens.iter().all(|token| token.expose_secret() == kept.expose_secret()));
    assert_eq!(std::fs::read_to_string(data.join(".gitignore")).unwrap(), "*\n");
    assert_eq!(data.read_dir().unwrap().count(), 2);
    #[cfg(unix)]
    for path in [data.join("admin.token"), data] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn admin_token_joins_existing_ignore_rules() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(".gitignore"), "target").unwrap();
    admin_token(dir.path()).unwrap();
    let rules = std::fs::read_to_string(dir.path().join(".gitignore")).unwrap();
    assert_eq!(rules, "target\nadmin.token\n");

    std::fs::write(dir.path().join("admin.token"), "\n").unwrap();
    assert!(admin_token(dir.path()).unwrap_err().to_string().contains("admin.token"));
}
