//! The hash that identifies builds, results and long names.

use sha2::{Digest, Sha256};

/// A hash of `parts` and of the boundaries between them, as 32 hexadecimal digits.
pub(crate) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    kale_core::digest::hex(&hash.finalize()[..16])
}
