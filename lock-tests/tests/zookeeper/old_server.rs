//! A server from before 3.6, which a proxy makes out of a real one.

use tokio::io::{AsyncReadExt, AsyncWriteExt, Result, copy};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// `multiRead` and `getEphemerals`, which came with 3.6.
const NEW_OPCODES: [i32; 2] = [22, 103];

/// Passes requests on until one has a new opcode. The server treats an opcode that it does not
/// know as 3.5 does: it answers "unimplemented" ahead of any pending reply, and hangs up.
async fn hide_new_opcodes(mut client: TcpStream, port: u16) -> Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        let mut is_handshake = true;
        loop {
            let length = from_client.read_u32().await?;
            let mut packet = vec![0; length as usize];
            from_client.read_exact(&mut packet).await?;
            let opcode = &mut packet[4..8];
            if !is_handshake && NEW_OPCODES.iter().any(|new| new.to_be_bytes() == *opcode) {
                opcode.copy_from_slice(&9999_i32.to_be_bytes());
            }
            to_server.write_all(&[&length.to_be_bytes()[..], &packet].concat()).await?;
            is_handshake = false;
        }
    };
    tokio::select! {
        result = requests => result,
        result = copy(&mut from_server, &mut to_client) => result.map(drop),
    }
}

#[tokio::test]
async fn a_server_without_multi_read_is_refused_at_connect() {
    let zookeeper = SINGLE.get().await;
    let (port, target) = (free_port(), zookeeper.server(0).port());
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(hide_new_opcodes(client, target));
        }
    });
    for login in ["", "app:s3cret@"].repeat(10) {
        let store = zookeeper.open(config(&fresh(&format!("zk://{login}127.0.0.1:{port}"), 20)));
        let result = store.connect().await;
        let names_the_fix = |text: &str| text.contains("upgrade it to ZooKeeper 3.6");
        assert!(
            matches!(&result, Err(StoreError::Unfit(text)) if names_the_fix(text)),
            "{result:?}"
        );
    }
}
