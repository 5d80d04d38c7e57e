//! One server in a container, on this machine's network.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use testcontainers::core::client::docker_client_instance;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt, TestcontainersError};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::run::{BACKGROUND, background, labels};
use super::{Certs, poll};

type Inner = Arc<ContainerAsync<GenericImage>>;

/// What to run in a [`Container`].
#[derive(Clone)]
pub struct Spec {
    image: String,
    port: u16,
    command: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Spec {
    /// Runs `command` as root in `/data`, on an image of `scripts/images`, such as `redis8`.
    ///
    /// The server must listen on 127.0.0.1 at `port`, which comes from [`super::free_port`].
    pub fn new(image: &str, port: u16, command: impl IntoIterator<Item: Into<String>>) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self { image: image.into(), port, command, files: Vec::new() }
    }

    /// Puts a file at an absolute path before the first start.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    /// Puts the files of `certs` in `/certs`.
    pub fn certs(self, certs: &Certs) -> Self {
        certs.files().fold(self, |spec, (name, pem)| spec.file(&format!("/certs/{name}"), pem))
    }

    /// Starts the server, and waits until its port accepts connections.
    pub async fn start(self) -> Container {
        let container = Container { inner: Mutex::new(Some(self.create().await)), spec: self };
        container.listening().await;
        container
    }

    async fn create(&self) -> Inner {
        let (program, arguments) = self.command.split_first().expect("a command");
        let mut request = GenericImage::new("fencelock-test", &self.image)
            .with_entrypoint(program)
            .with_cmd(arguments)
            .with_user("0")
            .with_labels(labels())
            .with_host_config_modifier(|host| host.network_mode = Some("host".into()));
        for (path, content) in &self.files {
            request = request.with_copy_to(path.as_str(), content.clone());
        }
        background(async { request.start().await.map(Arc::new) }).await.unwrap_or_else(|error| {
            panic!("cannot start {}; has scripts/images been run? {error}", self.image)
        })
    }
}

/// A running server. It is removed on drop, or else when this process ends.
pub struct Container {
    spec: Spec,
    /// Empty only during the drop.
    inner: Mutex<Option<Inner>>,
}

impl Container {
    /// The port that the server listens on.
    pub fn port(&self) -> u16 {
        self.spec.port
    }

    /// Runs a command beside the server, and returns its output. Panics if it fails.
    pub async fn exec(&self, command: impl IntoIterator<Item: Into<String>>) -> String {
        let command: Vec<String> = command.into_iter().map(Into::into).collect();
        // The library's own exec cannot give its exit status to a future that is `Send`.
        let mut exec = Command::new("docker");
        let ran = exec.args(["exec", self.inner().id()]).args(&command).output().await;
        let ran = ran.expect("the docker command");
        let (output, errors) = (text(&ran.stdout), text(&ran.stderr));
        assert!(ran.status.success(), "{command:?} failed: {output}{errors}");
        output
    }

    /// Ends the server with SIGKILL. Its files stay.
    pub async fn kill(&self) {
        let kill = |inner: Inner| async move {
            let docker = docker_client_instance().await.expect("a Docker client");
            let killed = docker.kill_container(inner.id(), None).await;
            docker.wait_container(inner.id(), None).next().await;
            killed
        };
        self.docker("kill", kill).await;
    }

    /// Starts a server that has ended, and waits until its port accepts connections.
    pub async fn start(&self) {
        self.docker("start", |inner| async move { inner.start().await }).await;
        self.listening().await;
    }

    /// Kills the server if it runs, and starts a new one on the same port with none of its data.
    pub async fn replace(&self) {
        if self.is_running().await {
            self.kill().await;
        }
        self.put(Some(self.spec.create().await));
        self.listening().await;
    }

    /// Freezes the server. Its connections stay open.
    pub async fn pause(&self) {
        self.docker("pause", |inner| async move { inner.pause().await }).await;
    }

    /// Lets a frozen server go on.
    pub async fn unpause(&self) {
        self.docker("unpause", |inner| async move { inner.unpause().await }).await;
    }

    /// Whether the server has not ended.
    pub async fn is_running(&self) -> bool {
        self.docker("inspect", |inner| async move { inner.is_running().await }).await
    }

    /// All that the server has printed.
    pub async fn logs(&self) -> String {
        let read = |inner: Inner| async move {
            let logs = [inner.stdout_to_vec().await?, inner.stderr_to_vec().await?].concat();
            Ok::<_, TestcontainersError>(text(&logs))
        };
        self.docker("read the logs of", read).await
    }

    /// Like [`super::eventually`], but a failure shows the server's logs.
    pub async fn eventually<T, F>(&self, what: &str, probe: impl FnMut() -> F) -> T
    where
        F: Future<Output = Option<T>>,
    {
        match poll(probe).await {
            Some(value) => value,
            None => panic!("waited in vain until {what}:\n{}", self.logs().await),
        }
    }

    async fn listening(&self) {
        let probe = || async {
            let open = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port())).await.is_ok();
            (open || !self.is_running().await).then_some(open)
        };
        if !self.eventually("the server listens", probe).await {
            panic!("{} ended as it started:\n{}", self.spec.image, self.logs().await);
        }
    }

    /// The Docker client pools its connections, so they must not belong to one test's runtime.
    async fn docker<T: Send + 'static, E: Debug + Send + 'static, F>(
        &self,
        verb: &str,
        call: impl FnOnce(Inner) -> F,
    ) -> T
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let result = background(call(self.inner())).await;
        result.unwrap_or_else(|error| panic!("cannot {verb} {}: {error:?}", self.spec.image))
    }

    fn inner(&self) -> Inner {
        self.inner.lock().unwrap().clone().expect("a container")
    }

    fn put(&self, new: Option<Inner>) {
        let old = std::mem::replace(&mut *self.inner.lock().unwrap(), new);
        // Its drop blocks until Docker has removed it.
        BACKGROUND.spawn_blocking(|| drop(old));
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.put(None);
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
