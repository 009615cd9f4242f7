//! SHA-256 digests.

use sha2::{Digest, Sha256};

/// The size and hash that identify a sequence of bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Content {
    pub bytes: u64,
    /// The SHA-256 hash, in hexadecimal.
    pub sha256: String,
}

/// Hexadecimal text, with two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// 32 hexadecimal digits of a hash of `parts`. The boundaries between parts affect the hash.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex(&hash.finalize()[..16])
}
