//! Opening only the connections that are needed.
//!
//! A request that finds no idle connection starts to open one, and takes whichever is ready first:
//! that one, or one that another request is done with. The pool opens the new one all the same, so
//! a burst can hold twice as many connections as it has requests.

use std::sync::Arc;

use reqwest::ClientBuilder;
use tokio::sync::Semaphore;
use tokio::task;
use tower::layer::layer_fn;
use tower::{Service, ServiceExt, service_fn};

/// The turns at opening a connection. At first there are enough for all.
#[derive(Clone)]
pub(super) struct Dialling(Arc<Semaphore>);

impl Dialling {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(Semaphore::MAX_PERMITS).into())
    }

    pub(super) fn one_at_a_time(&self) {
        self.0.forget_permits(self.0.available_permits() - 1);
    }

    pub(super) fn apply(&self, builder: ClientBuilder) -> ClientBuilder {
        let dialling = self.clone();
        builder.connector_layer(layer_fn(move |connector| {
            let dialling = dialling.clone();
            service_fn(move |target| dialling.clone().dial(Clone::clone(&connector), target))
        }))
    }

    async fn dial<Target, Connector>(
        self,
        connector: Connector,
        target: Target,
    ) -> Result<Connector::Response, tower::BoxError>
    where
        Connector: Service<Target, Error = tower::BoxError>,
    {
        let asker = task::try_id();
        let _turn = self.0.acquire().await?;
        // The pool moves this to a task of its own once the request has taken another connection.
        if task::try_id() != asker {
            return Err("no request waits for this connection".into());
        }
        connector.oneshot(target).await
    }
}

#[cfg(test)]
mod tests {
    use axum::serve::ListenerExt;
    use futures_util::future::join_all;
    use tokio::net::{TcpListener, TcpStream};
    use tokio::sync::mpsc;

    use super::super::Endpoint;
    use super::super::tests::SERVER;

    #[tokio::test]
    async fn no_connection_is_opened_for_a_request_that_has_been_served_meanwhile() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (accept, mut accepted) = mpsc::unbounded_channel();
        let listener = listener.tap_io(move |io| accept.send(io.peer_addr().unwrap()).unwrap());
        let app = axum::Router::new().fallback(async || "");
        tokio::spawn(axum::serve(listener, app).into_future());
        let http = Endpoint::plain(&address.to_string()).connect(&SERVER);
        let http = http.unwrap().sparing();
        let ask = async || http.get(&[]).send().await.map(drop).unwrap();
        ask().await;
        accepted.recv().await.unwrap();

        let slow_dial = http.dialling.0.acquire().await.unwrap();
        join_all((0..8).map(|_| ask())).await;
        drop(slow_dial);
        // Turns are given in order, so the eight have had theirs.
        drop(http.dialling.0.acquire().await);

        let next = TcpStream::connect(address).await.unwrap();
        assert_eq!(accepted.recv().await, next.local_addr().ok());
    }
}
