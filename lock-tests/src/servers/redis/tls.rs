//! The smallest Sentinel and Cluster in which a client must find a server and reach it over TLS.

use super::{SERVICE, Server, image};
use crate::servers::{Certs, eventually, free_port};

/// Two servers that ask for client certificates.
pub struct Tls {
    /// It names only the first of them.
    pub url: String,
    /// Their plain ports are for the administrator.
    pub servers: [Server; 2],
    _certs: Certs,
}

/// A sentinel and its primary.
pub async fn tls_sentinel() -> Tls {
    let certs = Certs::generate();
    let (primary, primary_port) = start(&certs, "", &[]).await;
    let config = format!("sentinel monitor {SERVICE} 127.0.0.1 {primary_port} 1");
    let (sentinel, port) = start(&certs, &config, &["--sentinel"]).await;
    let url = format!("rediss+sentinel://127.0.0.1:{port}/{SERVICE}?{}", options(&certs));
    Tls { url, servers: [sentinel, primary], _certs: certs }
}

/// Two primaries, each with half of the slots.
pub async fn tls_cluster() -> Tls {
    let certs = Certs::generate();
    let node = async |slots: &str| {
        let bus = free_port();
        let config = format!("cluster-enabled yes\ntls-cluster yes\ncluster-port {bus}");
        let (server, port) = start(&certs, &config, &[]).await;
        server.run(&format!("CLUSTER ADDSLOTSRANGE {slots}")).await;
        (server, port, bus)
    };
    let ((first, port, bus), (second, ..)) = tokio::join!(node("0 8191"), node("8192 16383"));
    second.run(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}")).await;
    for server in [&first, &second] {
        let is_up = || async {
            server.get::<String>("CLUSTER INFO").await.contains("cluster_state:ok").then_some(())
        };
        eventually("the Cluster is up", is_up).await;
    }
    let url = format!("rediss+cluster://127.0.0.1:{port}?{}", options(&certs));
    Tls { url, servers: [first, second], _certs: certs }
}

/// A server, and its TLS port.
async fn start(certs: &Certs, config: &str, arguments: &[&str]) -> (Server, u16) {
    let port = free_port();
    let config = format!(
        "tls-port {port}\ntls-cert-file /certs/server.crt\ntls-key-file /certs/server.key
         tls-ca-cert-file /certs/ca.crt\ntls-replication yes\n{config}"
    );
    (Server::of(Server::spec(image(1), &config, arguments).certs(certs)).await, port)
}

fn options(certs: &Certs) -> String {
    let [ca, cert, key] =
        ["ca.crt", "client.crt", "client.key"].map(|file| certs.path(file).display().to_string());
    format!("tls_ca={ca}&tls_cert={cert}&tls_key={key}")
}
