//! Text from a pipe, where a read may end within a character.

/// A UTF-8 decoder that buffers an incomplete character until its remaining bytes arrive.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

impl Decoder {
    pub fn decode(&mut self, more: &[u8]) -> String {
        let bytes = &mut self.0;
        bytes.extend(more);
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_begun = std::str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let rest = bytes.split_off(bytes.len() - if is_begun { last.len() } else { 0 });
        String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
    }
}
