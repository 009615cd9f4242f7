// A module beside the notebook has modules of its own, and a text is included from there too.

// %% tags=["functions"]
mod helpers;
thread_local!(static SEEN: std::cell::Cell<u8> = std::cell::Cell::new(0));

// %% tags=["step:a"]
SEEN.set(helpers::inner::VALUE);

// %% tags=["step:b"]
println!("{} {}", SEEN.get(), include_str!("helpers/word.txt"));
