//! Tells a call's recording of each attempt and wait, whatever the transport.

use http::Response;
use steadfast::internal::EndpointId;
use steadfast_http::internal::{Failure, Problem, Progress, Transport, grpc_error_code};

use crate::record::recording::Recording;
use crate::record::steps::{AttemptEnd, Wait};
use crate::upstream::Upstream;
use crate::upstream::connection::{Outgoing, RequestBody};
use crate::upstream::response_body::ResponseBody;
use crate::upstream::send_error::SendError;

pub(super) struct Recorded<'a, T> {
    pub(super) transport: T,
    pub(super) upstream: &'a Upstream,
    pub(super) recording: &'a Recording,
}

impl<T: Transport<RequestBody, Body = ResponseBody, Error = SendError>> Transport<RequestBody> for Recorded<'_, T> {
    type Body = ResponseBody;
    type Error = SendError;
    type Future = T::Future;

    fn send(&mut self, mut request: Outgoing, endpoint: EndpointId) -> T::Future {
        self.recording.begin_attempt(self.upstream.recorded_name(endpoint), request.headers_mut());
        self.transport.send(request, endpoint)
    }

    fn failure(&self, error: &SendError) -> Failure {
        self.transport.failure(error)
    }

    fn problem(&self, error: &SendError) -> Problem {
        self.transport.problem(error)
    }

    fn cause(&self, error: &SendError) -> String {
        self.transport.cause(error)
    }

    fn endpoint_name(&self, endpoint: EndpointId) -> Option<String> {
        self.transport.endpoint_name(endpoint)
    }

    fn hear(&self, progress: Progress<'_, Response<ResponseBody>, SendError>) {
        match progress {
            Progress::Answered(response) => {
                self.recording.end_attempt(AttemptEnd::Answer(response.status(), grpc_error_code(response.headers())));
            }
            Progress::Failed(failure, error) => {
                self.recording.end_attempt(AttemptEnd::failure(failure, error.map(|error| &*error.cause)));
            }
            Progress::BackingOff => self.recording.wait(Wait::Backoff),
            Progress::Held => self.recording.wait(Wait::Hold),
        }
    }
}
