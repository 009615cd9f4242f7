//! How a slot's content is stored, with its type erased.

use std::io::{self, Read, Write};

use crate::environment;
use crate::value::TypeTraits;

type Save = Box<dyn Fn(&mut dyn Write) -> io::Result<()>>;
type Load = Box<dyn Fn(&mut dyn Read) -> io::Result<()>>;

pub struct Codec {
    pub(super) traits: fn() -> Option<TypeTraits>,
    pub(super) save: Save,
    pub(super) load: Load,
}

impl Codec {
    pub(super) fn of_environment() -> Codec {
        Codec {
            traits: || Some(TypeTraits::default()),
            save: Box::new(environment::save),
            load: Box::new(environment::load),
        }
    }
}
