//! A small HTTP server on a thread and a runtime of its own, so that no task can hold it up.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::thread::JoinHandle;

use axum::Router;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::util::thread::spawn;

/// The server stops, and frees its port, when this is dropped.
pub(crate) struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(address: SocketAddr, router: Router) -> Result<Self> {
        let listener = bind(address)
            .map_err(|error| Error::new(format!("cannot listen on {address}: {error}")))?;
        listener.set_nonblocking(true)?;
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let (started, has_started) = crossbeam_channel::bounded(1);
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener =
                runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            runtime.spawn(axum::serve(listener, router).into_future());
            Ok::<_, Error>(runtime)
        };
        let thread = spawn("huey-http", move || match serve() {
            Err(error) => _ = started.send(Err(error)),
            Ok(runtime) => {
                let _ = started.send(Ok(()));
                let _ = runtime.block_on(stopped);
                runtime.shutdown_background();
            }
        })?;
        has_started.recv().map_err(Error::new)??;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

/// `[::]` takes both IPv6 and IPv4 connections. On a host without IPv6 it means IPv4 alone.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    TcpListener::bind(address).or_else(|error| {
        if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        } else {
            Err(error)
        }
    })
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
