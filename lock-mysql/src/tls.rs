//! Prepares the driver's TLS, and explains why a handshake failed.

use lock_core::store::StoreError;
use rustls::CertificateError;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use sqlx::mysql::MySqlSslMode;

/// What other drivers call the options that turn TLS on or off, or relax it.
pub(crate) const FOREIGN_OPTIONS: &[&str] = &[
    "ssl",
    "tls",
    "usessl",
    "requiressl",
    "require-ssl",
    "ssl-disabled",
    "sslaccept",
    "ssl-cert-reqs",
    "ssl-verify-cert",
    "ssl-verify-identity",
    "ssl-verify-server-cert",
    "verifyservercertificate",
    "trustservercertificate",
];

pub(crate) const MODES: &str = "write ssl-mode=verify_identity for TLS, with ssl-ca=FILE if the \
    server's authority is a private one; ssl-mode=required for TLS that does not check the server; \
    or ssl-mode=disabled";

/// Under `verify_ca` the driver uses the process's default crypto provider. rustls panics if there
/// is none and the program links two, so this installs one unless the application has.
pub(crate) fn choose_provider(mode: MySqlSslMode) {
    if matches!(mode, MySqlSslMode::VerifyCa) && CryptoProvider::get_default().is_none() {
        let _installed_meanwhile = aws_lc_rs::default_provider().install_default();
    }
}

/// The error for a failed handshake, with the options that would get past it.
pub(crate) fn refusal(error: &sqlx::Error) -> StoreError {
    let cause = match error {
        sqlx::Error::Io(io) => io.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    let fix = match cause {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => {
            "write tls-sni-servername=NAME with a name that the server's certificate has; or, if it \
             has none, ssl-mode=verify_ca, which accepts any certificate from ssl-ca or from a \
             public authority"
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            "write ssl-ca=FILE with the authority that signed the server's certificate; or, as for \
             a self-signed one, ssl-mode=required, which does not check the server"
        }
        _ if error.to_string().contains("server does not support TLS") => {
            "turn TLS on in the server, or write ssl-mode=disabled"
        }
        _ => "check ssl-mode, ssl-ca, ssl-cert and ssl-key",
    };
    StoreError::Unfit(format!("{error}; {fix}"))
}
