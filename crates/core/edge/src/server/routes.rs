use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::{ALLOW, CONNECTION};
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::openapi::Listing;
use super::{About, Connection, Request};
use crate::auth::{Auth, Role};
use crate::{Dialect, Failure};

/// The routes of a server. A route cannot be added without saying who may use it, and its handler
/// never sees anyone else.
#[derive(Default)]
pub struct Routes {
    paths: BTreeMap<&'static str, Vec<Route>>,
    unknown: Option<Dialect>,
}

/// Who may use a route.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Anyone who can reach the port. The request's caller is a reader of no project.
    Open,
    /// Anyone too, but a caller who may read the node's own project is known to the handler.
    Optional,
    /// A token with this role on the node's own project: for whatever touches the bus.
    Node(Role),
    /// A token with this role. The handler must check each project that the request touches.
    AnyProject(Role),
    /// A writer on the node's own project, or a [guest](crate::auth::Caller::guest). The handler
    /// must let a guest do nothing but send work and see its own.
    Work,
}

impl Routes {
    /// Starts a group of routes that speak `dialect`. Each handler gets a clone of `state`.
    pub fn group<S>(&mut self, dialect: Dialect, state: S) -> Group<'_, S> {
        Group { routes: self, dialect, state, last: None }
    }

    /// Answers paths that have no route in `dialect`, and not in [`Dialect::BUS`].
    pub fn unknown(&mut self, dialect: Dialect) {
        self.unknown = Some(dialect);
    }

    pub(super) fn listings(&self) -> impl Iterator<Item = Listing> {
        self.paths.values().flatten().map(|route| route.listing.clone())
    }
}

/// Routes that share a dialect and a state.
pub struct Group<'a, S> {
    routes: &'a mut Routes,
    dialect: Dialect,
    state: S,
    /// The path of the route that was added last.
    last: Option<&'static str>,
}

impl<S: Clone + Send + Sync + 'static> Group<'_, S> {
    /// Adds a route. `path` may hold one parameter: `{name}` for a segment, or `{*name}` for the
    /// rest. When the client goes away, the handler's future or its response's body is dropped.
    ///
    /// # Panics
    /// If the route is there already. A path that clashes with another panics when serving starts.
    pub fn route<F, R>(
        &mut self,
        method: Method,
        path: &'static str,
        access: Access,
        handler: impl Fn(S, Request) -> F + Send + Sync + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
        R: IntoResponse + 'static,
    {
        let (state, dialect) = (self.state.clone(), self.dialect);
        let handler: Handler = Box::new(move |request| {
            let work = handler(state.clone(), request).map_ok(IntoResponse::into_response);
            Box::pin(AssertUnwindSafe(work).catch_unwind().map(move |done| {
                let panicked =
                    |_| Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the route failed"));
                done.unwrap_or_else(panicked).unwrap_or_else(|failure| dialect.respond(failure))
            }))
        });
        let routes = self.routes.paths.entry(path).or_default();
        assert!(routes.iter().all(|it| it.listing.method != method), "{method} {path} is taken");
        let listing = Listing { path, method, access, dialect, about: None };
        routes.push(Route { listing, handler });
        self.last = Some(path);
        self
    }

    /// Describes the route that was added last, for [`Routes::description`].
    pub fn about(&mut self, about: About) -> &mut Self {
        let route = self.last.and_then(|path| self.routes.paths.get_mut(path)?.last_mut());
        route.expect("`about` follows a route").listing.about = Some(about);
        self
    }
}

type Handler = Box<dyn Fn(Request) -> Reply + Send + Sync>;
type Reply = BoxFuture<'static, Response>;

struct Route {
    listing: Listing,
    handler: Handler,
}

/// The one way from a connection to a handler. It costs a request one lookup and one allocation.
pub(super) struct Dispatcher {
    paths: matchit::Router<Vec<Route>>,
    unknown: Dialect,
    pub auth: Auth,
}

impl Dispatcher {
    pub(super) fn new(routes: Routes, auth: Auth) -> Self {
        let mut paths = matchit::Router::new();
        for (path, routes) in routes.paths {
            paths.insert(path, routes).unwrap_or_else(|error| panic!("{path}: {error}"));
        }
        Self { paths, unknown: routes.unknown.unwrap_or(Dialect::BUS), auth }
    }

    pub(super) fn dispatch(&self, request: http::Request<Incoming>, on: &Arc<Connection>) -> Reply {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let found = self.paths.at(path).ok();
        let routes = found.as_ref().map_or(&[][..], |found| found.value);
        let serves = |method: &Method| routes.iter().find(|route| route.listing.method == method);
        let as_get = || serves(&Method::GET).filter(|_| head.method == Method::HEAD);
        let route = serves(&head.method).or_else(as_get);
        let dialect = route.or(routes.first()).map_or(self.unknown, |it| it.listing.dialect);

        // Without a token, nobody learns even which routes exist.
        let access = route.map_or(Access::AnyProject(Role::Reader), |it| it.listing.access);
        let admitted = self.auth.admit(&head, access, dialect, on.certified.get());
        if let Ok(caller) = &admitted
            && !matches!(access, Access::Open | Access::Optional)
            && !self.auth.is_disabled()
            && let Err(error) = on.count_against(caller)
        {
            let refusal = ([(CONNECTION, "close")], dialect.respond(error.into()));
            return Box::pin(std::future::ready(refusal.into_response()));
        }
        let refusal = match (admitted, route) {
            (Ok(caller), Some(route)) => {
                let param = found.and_then(|found| found.params.iter().next()).map(|(_, value)| {
                    let start = value.as_ptr().addr() - path.as_ptr().addr();
                    start..start + value.len()
                });
                let (param, connection) = (param.unwrap_or_default(), Arc::clone(on));
                return (route.handler)(Request { head, caller, body, param, connection });
            }
            (Err(failure), _) => dialect.respond(failure),
            (Ok(_), None) if routes.is_empty() => {
                dialect.respond(Failure::not_found(format!("there is no route {path}")))
            }
            (Ok(_), None) => {
                let allowed: Vec<_> = routes.iter().map(|it| it.listing.method.as_str()).collect();
                let allowed = allowed.join(", ");
                let message = format!("{path} takes {allowed}, not {}", head.method);
                let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, message);
                ([(ALLOW, allowed)], dialect.respond(failure)).into_response()
            }
        };
        Box::pin(std::future::ready(refusal))
    }
}
