//! The middleware for reqwest. A body that reqwest cannot clone, such as a stream, is sent once.

use std::pin::Pin;

use http::Extensions;
use http_body::Body;
use reqwest::{Request, Response, Url};
use reqwest_middleware::{Next, Result};
use steadfast::internal::{Driver, Ending, Operation, Safety, Turn};
use steadfast::{Context, Error, Verdict};

use crate::exchange::{Exchange, describe};
use crate::failure::Failure;
use crate::{BoxError, Middleware, Rules, client_error};

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Middleware {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        let (url, context) = (request.url().clone(), Context::current());
        let policy = self.policy(url.scheme(), url.host_str().unwrap_or(""), url.port());
        let length = request.body().map_or(Some(0), |body| body.size_hint().exact());
        let exchange =
            Exchange::new(&*self.rules, (request.method(), url.path(), request.headers()), length, context.deadline());
        let call = Call { middleware: self, exchange, url, request: Some(request), extensions, next };
        Driver::new(policy, Some(context), call).await
    }
}

struct Call<'a> {
    middleware: &'a Middleware,
    exchange: Exchange<&'a Rules>,
    url: Url,
    /// `None` once a request that cannot be cloned has been sent.
    request: Option<Request>,
    extensions: &'a mut Extensions,
    next: Next<'a>,
}

impl<'a> Operation for Call<'a> {
    /// With the extensions as the inner middleware left them.
    type Output = (Result<Response>, Extensions);
    type Future = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;
    type Result = Result<Response>;

    const KEEPS_OUTPUT: bool = false;

    fn start(&mut self, turn: Turn) -> Self::Future {
        let mut request = self.request.as_ref().and_then(Request::try_clone).or_else(|| self.request.take());
        if let Some(headers) = request.as_mut().map(Request::headers_mut) {
            self.exchange.stamp(headers, turn);
            crate::headers::address_token(headers, self.url.authority());
        }
        let (next, mut extensions) = (self.next.clone(), self.extensions.clone());
        Box::pin(async move {
            let result = match request {
                Some(request) => next.run(request, &mut extensions).await,
                None => Err(reqwest_middleware::Error::middleware(std::io::Error::other("the body is used up"))),
            };
            (result, extensions)
        })
    }

    fn judge(&mut self, output: Option<&Self::Output>) -> Verdict {
        let (mut verdict, echoed) = match output.map(|(result, _)| result) {
            Some(Ok(response)) => (
                self.exchange.judge(response.status(), response.headers()),
                self.exchange.is_echoed(response.headers()),
            ),
            Some(Err(error)) => (failure(error).verdict(), false),
            None => return Failure::Timeout.verdict(),
        };
        verdict.did_no_work &= echoed || self.middleware.follows_no_redirects;
        verdict
    }

    fn safety(&self) -> Safety {
        if self.request.is_some() { self.exchange.safety } else { Safety::Unrepeatable }
    }

    fn finish(&mut self, mut ending: Ending<Self::Output>) -> Result<Response> {
        let result = ending.output.take().map(|(result, extensions)| {
            *self.extensions = extensions;
            result
        });
        let error: Option<BoxError> = match result {
            Some(Ok(mut response)) => {
                self.exchange.conclude(response.headers_mut(), &ending, None);
                return Ok(response);
            }
            // A URL can hold a secret.
            Some(Err(reqwest_middleware::Error::Reqwest(error))) => Some(error.without_url().into()),
            Some(Err(other)) => Some(other.into()),
            None => None,
        };
        Err(reqwest_middleware::Error::middleware(Error::from_ending(ending.with_output(error))))
    }

    fn cause(&self, (result, _): &Self::Output) -> String {
        match result {
            Ok(response) => describe(response.status(), response.headers()),
            Err(error) => failure(error).problem().name.into(),
        }
    }
}

fn failure(error: &reqwest_middleware::Error) -> Failure {
    match error {
        reqwest_middleware::Error::Reqwest(error) => reqwest_failure(error),
        reqwest_middleware::Error::Middleware(_) => Failure::Other,
    }
}

/// What an error of reqwest means.
pub fn reqwest_failure(error: &reqwest::Error) -> Failure {
    match client_error::failure(error) {
        Failure::Other if error.is_timeout() => Failure::Timeout,
        failure => failure,
    }
}
