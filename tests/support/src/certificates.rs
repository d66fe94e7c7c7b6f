//! A private certificate authority, made with `openssl`.

use std::process::Command;

use tempfile::TempDir;

/// The usual kind of key.
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
/// The options that have the authority sign a certificate.
pub const SIGNED: &str = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";

/// A directory with a `.pem` and a `.key` file for each of these: the authority `ca`, `server` for
/// 127.0.0.1, `client` for the user huey, and `other`, an authority that has signed nothing.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        certificates.add("ca", "test", P256, "-addext basicConstraints=CA:TRUE");
        certificates.add("other", "other", P256, "-addext basicConstraints=CA:TRUE");
        let address = "-addext subjectAltName=IP:127.0.0.1";
        certificates.add("server", "server", P256, &format!("{SIGNED} {address}"));
        certificates.add("client", "huey", P256, SIGNED);
        certificates
    }

    /// Makes `NAME.pem` and `NAME.key`. Unless `more` says otherwise, it is self-signed.
    pub fn add(&self, name: &str, subject: &str, key: &str, more: &str) {
        self.openssl(&format!(
            "req -x509 -config /dev/null -newkey {key} -nodes -subj /CN={subject} \
             -out {name}.pem -keyout {name}.key {more}"
        ));
    }

    /// Runs `openssl` in that directory, and returns what it printed.
    pub fn openssl(&self, words: &str) -> String {
        let ran =
            Command::new("openssl").args(words.split_whitespace()).current_dir(&self.0).output();
        let ran = ran.expect("openssl is missing: scripts/test installs it");
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    }

    /// Replaces `DIR` in `text` with the directory of the files.
    pub fn fill(&self, text: &str) -> String {
        text.replace("DIR", self.0.path().to_str().unwrap())
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
