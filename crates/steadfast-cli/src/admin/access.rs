//! Who may use the admin listener: whoever has the token, if there is one, and never a page from another origin.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use steadfast_http::internal::text;
use subtle::ConstantTimeEq;

use super::refuse;
use crate::config::Admin;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const OPEN_PATHS: [&str; 2] = ["/healthz", "/metrics"];

pub(super) struct Access {
    token: Option<String>,
    loopback: bool,
}

impl Access {
    pub(super) fn new(settings: &Admin) -> Self {
        Self { token: settings.token.clone(), loopback: settings.listen.ip().is_loopback() }
    }

    fn has_token(&self, request: &Request) -> bool {
        let given = text(request.headers(), &AUTHORIZATION).and_then(|value| value.split_once(' '));
        self.token.as_ref().zip(given).is_some_and(|(token, (scheme, given))| {
            scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
        })
    }
}

pub(super) async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = text(headers, &HOST).or(request.uri().authority().map(Authority::as_str));
    let foreign_origin = headers.contains_key(ORIGIN)
        && text(headers, &ORIGIN)
            .and_then(|origin| origin.split_once("://"))
            .is_none_or(|(_, origin)| Some(origin) != host);
    // The dashboard's page holds no data, so a link on any other may lead to it.
    let is_page = request.uri().path() == "/" && request.method() == Method::GET;
    if !is_page && (foreign_origin || matches!(text(headers, &FETCH_SITE), Some("cross-site" | "same-site"))) {
        return refuse(403, "foreign_origin", "a page from another origin cannot use the admin listener");
    }
    if access.has_token(&request) {
        return next.run(request).await;
    }
    // A page can point its own name at this machine, and is then of the same origin as far as the browser knows.
    if access.loopback && !host.is_none_or(is_local) {
        return refuse(403, "foreign_host", "call the admin listener as localhost or by its address");
    }
    if access.token.is_some() && !OPEN_PATHS.contains(&request.uri().path()) {
        let mut response = match is_page {
            true => (StatusCode::UNAUTHORIZED, super::dashboard::page()).into_response(),
            false => refuse(401, "token_required", "send the admin_token as Authorization: Bearer TOKEN"),
        };
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        return response;
    }
    next.run(request).await
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        authority.host().eq_ignore_ascii_case("localhost")
            || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
