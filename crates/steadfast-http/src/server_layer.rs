//! The guard as a tower layer.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use steadfast::Context;
use tokio::task::futures::TaskLocalFuture;
use tower::{Layer, Service};

use crate::guard::{Admitted, Slot, pass_up};
use crate::holding::Holding;
use crate::{Answer, Guard};

/// A service behind a [`Guard`].
#[derive(Clone, Debug)]
pub struct Guarded<S> {
    inner: S,
    guard: Guard,
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { inner, guard: self.clone() }
    }
}

/// The body of a [`Guarded`] service's response. Only this name is a promise, and not what it stands for.
pub type GuardedBody<A> = Holding<Answer<A>, Option<Slot>>;

impl<S: Service<Request<B>, Response = Response<A>>, B, A> Service<Request<B>> for Guarded<S> {
    type Response = Response<GuardedBody<A>>;
    type Error = S::Error;
    type Future = Answering<S::Future, A>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match self.guard.admit(&mut request) {
            Ok(Admitted { slot, deadline, .. }) => {
                let context = Context::new(deadline);
                let handler = context.clone().scoped(context.clone().enter(|| self.inner.call(request)));
                Answering { handler: Some(handler), context, slot: Some(slot), rejection: None }
            }
            Err(rejection) => {
                Answering { handler: None, context: Context::default(), slot: None, rejection: Some(rejection) }
            }
        }
    }
}

pin_project! {
    /// The future of a [`Guarded`] service.
    pub struct Answering<F, A> {
        #[pin]
        handler: Option<TaskLocalFuture<Context, F>>,
        context: Context,
        slot: Option<Slot>,
        rejection: Option<Box<Response<Answer<A>>>>,
    }
}

impl<F: Future<Output = Result<Response<A>, E>>, A, E> Future for Answering<F, A> {
    type Output = Result<Response<GuardedBody<A>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = match (this.handler.as_pin_mut(), this.rejection.take()) {
            (Some(handler), _) => ready!(handler.poll(cx))?.map(Answer::passed),
            (None, Some(rejection)) => *rejection,
            (None, None) => return Poll::Pending,
        };
        pass_up(this.context.gave_up(), &mut response);
        Poll::Ready(Ok(response.map(|body| Holding::new(body, this.slot.take()))))
    }
}
