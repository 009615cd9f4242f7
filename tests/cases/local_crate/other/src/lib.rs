pub fn answer() -> u8 {
    42
}
