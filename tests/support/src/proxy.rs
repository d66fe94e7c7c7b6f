//! A loopback proxy in front of a test's own server, which can cut, delay and lose what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

pub struct Proxy {
    pub port: u16,
    pub faults: Arc<Faults>,
}

#[derive(Default)]
pub struct Faults {
    /// The port of the server that the proxy forwards to.
    pub target: AtomicU16,
    /// New connections are closed at once.
    pub is_down: AtomicBool,
    /// Nothing passes, and nothing is closed.
    pub is_stalled: AtomicBool,
    /// The number of replies still to be dropped. Dropping a reply also closes its connection.
    pub replies_to_lose: AtomicUsize,
    /// Each reply is held back for this many milliseconds.
    pub latency: AtomicU16,
    open: Mutex<Vec<Weak<TcpStream>>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let faults = Arc::new(Faults { target: target.into(), ..Faults::default() });
        let (port, weak) = (listener.local_addr().unwrap().port(), Arc::downgrade(&faults));
        thread::spawn(move || {
            while let Ok((client, _)) = listener.accept()
                && let Some(faults) = weak.upgrade()
            {
                let server = TcpStream::connect(("127.0.0.1", faults.target.load(SeqCst)));
                if let Some(server) = server.ok().filter(|_| !faults.is_down.load(SeqCst)) {
                    let [client, server] = [client, server].map(Arc::new);
                    relay(&faults, &client, &server, false);
                    relay(&faults, &server, &client, true);
                }
            }
        });
        Self { port, faults }
    }

    /// Returns `url` with the server's port replaced by the proxy's.
    pub fn in_front_of(&self, url: &str) -> String {
        url.replace(&format!(":{}", self.faults.target.load(SeqCst)), &format!(":{}", self.port))
    }

    /// Closes every connection.
    pub fn cut(&self) {
        for stream in self.faults.open.lock().unwrap().drain(..).filter_map(|it| it.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.faults.is_stalled.store(false, SeqCst);
        self.cut();
        self.faults = Arc::default();
        // This wakes the listener, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(faults: &Arc<Faults>, from: &Arc<TcpStream>, to: &Arc<TcpStream>, is_reply: bool) {
    faults.open.lock().unwrap().push(Arc::downgrade(from));
    let (faults, from, to) = (Arc::downgrade(faults), from.clone(), to.clone());
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = (&*from).read(&mut buffer)
            && let Some(faults) = faults.upgrade()
        {
            while faults.is_stalled.load(SeqCst) {
                thread::sleep(Duration::from_millis(2));
            }
            if is_reply {
                thread::sleep(Duration::from_millis(faults.latency.load(SeqCst).into()));
            }
            let lose =
                || faults.replies_to_lose.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1));
            if is_reply && lose().is_ok() || (&*to).write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = [from, to].map(|stream| stream.shutdown(Shutdown::Both));
    });
}
