//! What a request and its answer must lose, gain or be refused for when they cross a hop.

use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};
use http_body::Body;
use hyper::body::Incoming;
use steadfast_http::Answer;
use steadfast_http::internal::{Problem, has, items};

use crate::Origin;
use crate::connection::Outgoing;

/// The most bytes in the head of a request or an answer.
pub(crate) const MAX_HEAD: usize = 64 << 10;
pub(crate) const MAX_HEADERS: usize = 256;

/// HTTP/2's flow control. The connection has room for every stream's window, so stalled streams block no other.
pub(crate) const STREAM_WINDOW: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 512 * STREAM_WINDOW;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// The caller's body, or a copy of it.
pub(crate) type RequestBody = Answer<Incoming>;

/// A route's name in `Via`. It is random, so that only a true loop brings it back.
pub(crate) struct Via {
    name: String,
    http1: HeaderValue,
    http2: HeaderValue,
}

impl Via {
    pub(crate) fn new() -> Self {
        let name = format!("steadfast-{:08x}", steadfast::internal::fresh_rng().u32(..));
        let entry =
            |version| format!("{version} {name}").try_into().unwrap_or(HeaderValue::from_static("1.1 steadfast"));
        Self { http1: entry("1.1"), http2: entry("2"), name }
    }
}

/// Checks a caller's request and leaves only what is meant for the next hop: a path, at most one `Host`, and no
/// hop-by-hop header but those that ask for a WebSocket or for trailers.
pub(crate) fn receive<B>(request: &mut Request<B>, via: &Via) -> Result<(), Problem> {
    let refuse = |status, detail| Err(Problem::new(status, "http_request_error", detail));
    let (version, headers) = (request.version(), request.headers());
    // hyper's own limit is on its buffer, and lets a larger head through if that arrives in one read.
    let fields: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if fields + request.uri().path_and_query().map_or(0, |target| target.as_str().len()) > MAX_HEAD {
        return refuse(431, "the request's head is over 64 KiB");
    }
    let mut hosts = headers.get_all(HOST).iter();
    let host = hosts.next();
    let host_is_sound = match (host, hosts.next()) {
        (None, _) => version == Version::HTTP_10 || (version == Version::HTTP_2 && request.uri().authority().is_some()),
        (Some(host), None) => Authority::try_from(host.as_bytes()).is_ok() && !host.as_bytes().contains(&b'@'),
        _ => false,
    };
    if !host_is_sound {
        return refuse(400, "a request needs exactly one well-formed Host header");
    }
    if request.method() == Method::CONNECT {
        return refuse(405, "this is not a forward proxy; call the route's address in place of the upstream's");
    }
    if has_unknown_coding(headers) {
        return refuse(400, "the only Transfer-Encoding understood is a single chunked");
    }
    if !(request.uri().path().starts_with('/') || (request.uri() == "*" && request.method() == Method::OPTIONS)) {
        return refuse(400, "the request's target must be a path");
    }
    if items(headers, &VIA).any(|hop| hop.ends_with(&via.name)) {
        return Err(Problem::new(508, "proxy_loop_detected", "this route's upstream leads back to the route itself"));
    }

    let lists = |name, item: &str| items(headers, name).any(|it| it.eq_ignore_ascii_case(item));
    let websocket = version == Version::HTTP_11 && lists(&UPGRADE, "websocket") && lists(&CONNECTION, "upgrade");
    let trailers = lists(&TE, "trailers");
    let host = match request.uri().authority() {
        Some(authority) => authority.as_str().rsplit('@').next().and_then(|host| HeaderValue::from_str(host).ok()),
        None => host.filter(|_| lists(&CONNECTION, "host")).cloned(),
    };
    if request.uri().authority().is_some() {
        let path = request.uri().path_and_query().map(|target| target.as_str().trim_start_matches('/'));
        let rooted = request.uri().path_and_query().filter(|target| target.as_str().starts_with('/')).cloned();
        *request.uri_mut() =
            rooted.map_or_else(|| format!("/{}", path.unwrap_or("")).parse().unwrap_or_default(), Uri::from);
    }

    let headers = request.headers_mut();
    strip(headers);
    // hyper answers `Expect` itself, when the body is first read.
    if has(headers, &EXPECT) {
        headers.remove(EXPECT);
    }
    if let Some(host) = host {
        headers.insert(HOST, host);
    }
    if websocket {
        ask_for_websocket(headers);
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    headers.append(VIA, if version == Version::HTTP_2 { &via.http2 } else { &via.http1 }.clone());
    Ok(())
}

/// hyper undoes only `chunked`, so a body in any other coding would be passed on with no label.
pub(crate) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    items(headers, &TRANSFER_ENCODING)
        .enumerate()
        .any(|(index, coding)| index > 0 || !coding.eq_ignore_ascii_case("chunked"))
}

pub(crate) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Removes the hop-by-hop headers, and those that `Connection` names.
pub(crate) fn strip(headers: &mut HeaderMap) {
    let named = items(headers, &CONNECTION).filter(|name| !name.eq_ignore_ascii_case("keep-alive"));
    for name in named.filter_map(|name| HeaderName::try_from(name).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    if has(headers, &TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// How long the upstream says that it keeps an idle connection.
pub(crate) fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    let mut parameters = items(headers, &KEEP_ALIVE).filter_map(|item| item.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}

/// Puts a request into the form of the version that will carry it. It may have been in the other form before.
pub(crate) fn frame(request: &mut Outgoing, origin: &Origin, http2: bool) -> Option<()> {
    if http2 && request.uri().authority().is_none() {
        let host = request.headers_mut().remove(HOST)?;
        let scheme = if origin.tls { Scheme::HTTPS } else { Scheme::HTTP };
        let target = request.uri().path_and_query()?.clone();
        *request.uri_mut() =
            Uri::builder().scheme(scheme).authority(host.as_bytes()).path_and_query(target).build().ok()?;
    }
    if !http2 {
        if let Some(authority) = request.uri().authority() {
            let host = authority.as_str().try_into().ok()?;
            request.headers_mut().insert(HOST, host);
            *request.uri_mut() = request.uri().path_and_query()?.clone().into();
        }
        // hyper takes a GET with no length for one with no body.
        if !request.body().is_end_stream() && request.body().size_hint().exact().is_none() {
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if request.version() == Version::HTTP_2 {
            join_cookies(request.headers_mut())?;
        }
    }
    *request.version_mut() = if http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    Some(())
}

/// HTTP/2 may split `Cookie` over several fields, and HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) -> Option<()> {
    let crumbs: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1 {
        let joined = crumbs.join(&b"; "[..]).try_into().ok()?;
        headers.insert(COOKIE, joined);
    }
    Some(())
}
