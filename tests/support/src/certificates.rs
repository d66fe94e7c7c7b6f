//! A private certificate authority, made with `openssl`.

use std::process::Command;

use tempfile::TempDir;

/// `ca.pem`; `server` for 127.0.0.1 and `client` for the user huey, each a `.pem` and a `.key`;
/// and `other.pem`, an authority that has signed nothing.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Self {
        let directory = TempDir::new().unwrap();
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for (name, subject, more) in [
            ("ca", "test", "-addext basicConstraints=CA:TRUE".into()),
            ("other", "other", "-addext basicConstraints=CA:TRUE".into()),
            ("server", "server", format!("{signed} -addext subjectAltName=IP:127.0.0.1")),
            ("client", "huey", signed.into()),
        ] {
            let words = format!(
                "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                 -subj /CN={subject} -out {name}.pem -keyout {name}.key {more}"
            );
            let made =
                Command::new("openssl").args(words.split(' ')).current_dir(&directory).output();
            let made = made.expect("openssl is missing: scripts/test installs it");
            assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        }
        Self(directory)
    }

    /// `text` with the directory of the files in the place of DIR.
    pub fn fill(&self, text: &str) -> String {
        text.replace("DIR", self.0.path().to_str().unwrap())
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
