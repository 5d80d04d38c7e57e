//! A private certificate authority.

use std::path::PathBuf;

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::scratch;

/// PEM files: `ca.crt`, and for each of `server` and `client` a `.crt`, a `.key` (PKCS #8) and a
/// `.pem` with both.
///
/// The two are valid for 127.0.0.1 and localhost, and for either end of a connection, since
/// servers connect to each other. Their common names are `server` and `client`.
pub struct Certs(TempDir);

impl Certs {
    /// A new authority, which trusts no other's certificates.
    pub fn generate() -> Self {
        let certs = Self(scratch());
        let write = |file: &str, pem: &str| std::fs::write(certs.path(file), pem).expect("a file");
        let key = || KeyPair::generate().expect("a key");

        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "fencelock test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, key()).expect("an authority");
        write("ca.crt", &authority.pem());

        for name in ["server", "client"] {
            let hosts = ["127.0.0.1", "localhost"].map(String::from);
            let mut params = CertificateParams::new(hosts).expect("valid hosts");
            params.distinguished_name.push(DnType::CommonName, name);
            params.extended_key_usages = vec![ServerAuth, ClientAuth];
            let key = key();
            let cert = params.signed_by(&key, &authority).expect("a certificate").pem();
            write(&format!("{name}.crt"), &cert);
            write(&format!("{name}.key"), &key.serialize_pem());
            write(&format!("{name}.pem"), &(key.serialize_pem() + &cert));
        }
        certs
    }

    /// Where one of the files is on this machine.
    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// Each file's name and content.
    pub(super) fn files(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.0.path().read_dir().expect("a directory").map(|entry| {
            let entry = entry.expect("a file");
            (entry.file_name().display().to_string(), std::fs::read(entry.path()).expect("a file"))
        })
    }
}
