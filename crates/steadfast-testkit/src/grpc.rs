//! A real tonic server and client, with the health service standing in for any.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadfast_http::Guard;
pub use tonic::Code;
use tonic::client::GrpcService;
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::{BoxError, Port};

/// Gives the error code and the pushback for the request with this number, or `None` for success.
type Script = dyn Fn(usize) -> Option<(Code, &'static str)> + Send + Sync;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    script: Arc<Script>,
    timeouts: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn start(guard: Guard, script: impl Fn(usize) -> Option<(Code, &'static str)> + Send + Sync + 'static) -> Self {
        let port = Port::default();
        let server = Self { url: port.url(), script: Arc::new(script), timeouts: Arc::default() };
        let router = tonic::transport::Server::builder().layer(guard).add_service(HealthServer::new(server.clone()));
        tokio::spawn(router.serve_with_incoming(TcpIncoming::from(port.listen())));
        server
    }

    /// The `grpc-timeout` of each request that reached the handler.
    pub fn timeouts(&self) -> Vec<String> {
        self.timeouts.lock().clone()
    }
}

#[tonic::async_trait]
impl Health for Server {
    type WatchStream = futures_util::stream::Empty<Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        assert_eq!(request.get_ref().service, "payload");
        let mut timeouts = self.timeouts.lock();
        timeouts.push(request.metadata().get("grpc-timeout").unwrap().to_str().unwrap().into());
        let Some((code, pushback)) = (self.script)(timeouts.len() - 1) else {
            return Ok(Response::new(Default::default()));
        };
        let mut status = Status::new(code, "as scripted");
        status.metadata_mut().insert("grpc-retry-pushback-ms", pushback.parse().unwrap());
        Err(status)
    }

    async fn watch(&self, _: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("not scripted"))
    }
}

pub fn channel(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

pub async fn check<S>(channel: S, timeout: Duration) -> Code
where
    S: GrpcService<tonic::body::Body, Error: Into<BoxError>>,
    S::ResponseBody: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError> + Send> + Send + 'static,
{
    let mut request = Request::new(HealthCheckRequest { service: "payload".into() });
    request.set_timeout(timeout);
    HealthClient::new(channel).check(request).await.map_or_else(|status| status.code(), |_| Code::Ok)
}
