//! A task's printed text, outputs and metrics, stored as a JSON array of any length.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};

use kale_plan::Event;
use serde::Deserializer as _;
use serde::de::{SeqAccess, Visitor};

use crate::Spool;

/// Events as JSON, one per line.
#[derive(Default)]
pub(super) struct Log(Spool);

impl Log {
    pub fn push(&mut self, event: &Event) {
        self.0.push(&(serde_json::to_string(event).expect("an event is plain data") + "\n"));
    }

    pub fn events(&self) -> impl Iterator<Item = io::Result<Event>> {
        self.0.reader().lines().map(|line| Ok(serde_json::from_str(&line?)?))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        out.write_all(b"[")?;
        for (index, line) in self.0.reader().lines().enumerate() {
            write!(out, "{}{}", if index == 0 { "" } else { "," }, line?)?;
        }
        out.write_all(b"]").and_then(|()| out.flush())
    }

    /// Reads what [`Log::write`] wrote, and applies `change` to each event.
    pub fn read(input: impl Read, change: &dyn Fn(&mut Event)) -> io::Result<Log> {
        Ok(serde_json::Deserializer::from_reader(BufReader::new(input))
            .deserialize_seq(Events(change))?)
    }
}

struct Events<'a>(&'a dyn Fn(&mut Event));

impl<'de> Visitor<'de> for Events<'_> {
    type Value = Log;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<Log, A::Error> {
        let mut log = Log::default();
        while let Some(mut event) = events.next_element()? {
            self.0(&mut event);
            log.push(&event);
        }
        Ok(log)
    }
}
