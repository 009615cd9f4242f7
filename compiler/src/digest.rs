//! The hash by which builds, results and long names are told apart.

use sha2::{Digest, Sha256};

/// 32 hexadecimal digits that stand for `parts`, and for where each of them ends.
pub(crate) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    kale_core::digest::hex(&hash.finalize()[..16])
}
