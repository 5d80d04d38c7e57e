//! Says which options to write when TLS fails.

use lock_core::store::StoreError;
use lock_sql::tls::Refusal;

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

/// The error for a failed handshake, with the options that would get past it.
pub(crate) fn explain(refusal: Refusal, error: &sqlx::Error) -> StoreError {
    let fix = match refusal {
        Refusal::WrongName => {
            "write tls-sni-servername=NAME with a name that the server's certificate has; or, if it \
             has none, ssl-mode=verify_ca, which accepts any certificate from ssl-ca or from a \
             public authority"
        }
        Refusal::Untrusted => {
            "write ssl-ca=FILE with the authority that signed the server's certificate; or, as for \
             a self-signed one, ssl-mode=required, which does not check the server"
        }
        Refusal::NoTls => "turn TLS on in the server, or write ssl-mode=disabled",
        Refusal::Other => "check ssl-mode, ssl-ca, ssl-cert and ssl-key",
    };
    StoreError::Unfit(format!("{error}; {fix}"))
}
