//! Prepares the driver's TLS, and finds out why a handshake failed.

use std::io::ErrorKind;

use lock_core::store::StoreError;
use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// Installs a default crypto provider for the process, unless the application has.
///
/// sqlx uses that provider when it checks a certificate's authority but not its name. rustls panics
/// if there is none and the program links two.
pub fn install_provider() {
    if CryptoProvider::get_default().is_none() {
        let _installed_meanwhile = aws_lc_rs::default_provider().install_default();
    }
}

/// Fails if the file that `option` names cannot be read. The driver's own error names no file.
pub async fn check_file(option: &str, path: &str) -> Result<(), StoreError> {
    let opened = tokio::fs::File::open(path).await.map(drop);
    opened.map_err(|error| StoreError::Unfit(format!("cannot read {option} {path:?}: {error}")))
}

/// Why a handshake failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The server's certificate is for another host.
    WrongName,
    /// The server's certificate is not trusted.
    Untrusted,
    /// The server has no TLS.
    NoTls,
    /// Anything else, such as a client certificate that the server refuses.
    Other,
}

impl Refusal {
    /// The cause, if the error is about TLS.
    pub fn of(error: &sqlx::Error) -> Option<Self> {
        let cause = match error {
            // That is how rustls reports a certificate that either side refuses.
            sqlx::Error::Io(io) if io.kind() == ErrorKind::InvalidData => io.get_ref(),
            sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => None,
            _ => return None,
        };
        Some(match cause.and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) => Self::WrongName,
            Some(rustls::Error::InvalidCertificate(_)) => Self::Untrusted,
            _ if error.to_string().contains("server does not support TLS") => Self::NoTls,
            _ => Self::Other,
        })
    }
}
