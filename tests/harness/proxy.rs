//! A proxy for the faults that a real server will not produce on request.

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    /// Open and new connections go silent, and stay so after the fault has ended.
    Hang,
    /// Open connections are closed, and new ones get this status.
    Status(u16),
    /// Answers with a body that never ends.
    Flood,
}

pub struct Proxy {
    pub url: String,
    fault: watch::Sender<Fault>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let (runtime, (fault, faults)) = (Runtime::new().unwrap(), watch::channel(Fault::None));
        let target = url.trim_start_matches("http://").to_owned();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, target.clone(), faults.clone()));
            }
        });
        Self {
            url,
            fault,
            _runtime: runtime,
        }
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }
}

async fn serve(
    mut client: TcpStream,
    target: String,
    mut faults: watch::Receiver<Fault>,
) -> std::io::Result<()> {
    let mut fault = *faults.borrow_and_update();
    if fault == Fault::None {
        let mut server = TcpStream::connect(target).await?;
        tokio::select! {
            copied = copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
            _ = faults.changed() => fault = *faults.borrow(),
        }
        if fault != Fault::Hang {
            return Ok(());
        }
    }
    let _request = client.read(&mut [0; 8192]).await?;
    match fault {
        Fault::Status(status) => {
            let reply = format!(
                "HTTP/1.1 {status} Fault\r\nConnection: close\r\nContent-Length: 5\r\n\r\nfault"
            );
            client.write_all(reply.as_bytes()).await
        }
        Fault::Flood => {
            client
                .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
                .await?;
            let spaces = vec![b' '; 1 << 20];
            for _ in 0..1024 {
                client.write_all(&spaces).await?;
            }
            Ok(())
        }
        Fault::Hang | Fault::None => std::future::pending().await,
    }
}
