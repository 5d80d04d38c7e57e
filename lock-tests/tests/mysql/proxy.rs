//! A proxy that speaks enough of the protocol to keep a client's connection open while it changes
//! servers, as ProxySQL and MaxScale do. It needs a user without a password, and no TLS.

use std::io::Result;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Changes a piece of a request, and keeps its length.
pub type Rewrite = fn(&mut [u8]);

pub struct SessionProxy {
    port: u16,
    target: watch::Sender<u16>,
    _listener: JoinSet<()>,
}

impl SessionProxy {
    pub async fn start(target: u16, rewrite: Rewrite) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (target, targets) = watch::channel(target);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, targets.clone(), rewrite));
            }
        });
        Self { port, target, _listener: task }
    }

    pub fn url(&self, database: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{database}?ssl-mode=disabled", self.port)
    }

    /// Moves every open connection to a new session on this server.
    pub fn move_to(&self, target: u16) {
        self.target.send_replace(target);
    }
}

async fn serve(
    mut client: TcpStream,
    mut target: watch::Receiver<u16>,
    rewrite: Rewrite,
) -> Result<()> {
    let mut server = connect(&mut target).await?;
    client.write_all(&packet(&mut server).await?).await?;
    let login = packet(&mut client).await?;
    server.write_all(&login).await?;
    let (mut request, mut reply, mut is_open) = (vec![0; 1 << 16], vec![0; 1 << 16], true);
    loop {
        tokio::select! {
            biased;
            Ok(()) = target.changed() => {
                (server, is_open) = (connect(&mut target).await?, true);
                packet(&mut server).await?;
                // A real proxy sets the session's variables again, too.
                for sent in [&login[..], b"\x17\0\0\0\x03SET @idle_timeout = 70"] {
                    server.write_all(sent).await?;
                    assert_eq!(packet(&mut server).await?[4], 0, "the server refused");
                }
            }
            length = client.read(&mut request) => {
                let length @ 1.. = length? else { return Ok(()) };
                rewrite(&mut request[..length]);
                server.write_all(&request[..length]).await?;
            }
            length = server.read(&mut reply), if is_open => match length {
                Ok(length @ 1..) => client.write_all(&reply[..length]).await?,
                _ => is_open = false,
            },
        }
    }
}

async fn connect(target: &mut watch::Receiver<u16>) -> Result<TcpStream> {
    let port = *target.borrow_and_update();
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await
}

/// Reads one packet, with its header.
async fn packet(from: &mut TcpStream) -> Result<Vec<u8>> {
    let header = from.read_u32_le().await?;
    let mut body = vec![0; header as usize & 0xff_ffff];
    from.read_exact(&mut body).await?;
    Ok([&header.to_le_bytes()[..], &body].concat())
}
