//! The table in which a worker finds the notebook's functions.
//!
//! A worker may run another build of the program, so functions are passed by name, not by address.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::OnceLock;

/// The notebook's `fn` items that are used as values.
#[derive(Default)]
pub struct Functions {
    names: HashMap<TypeId, &'static str>,
    roles: HashMap<&'static str, Vec<Box<dyn Any + Send + Sync>>>,
}

static INSTALLED: OnceLock<Functions> = OnceLock::new();

impl Functions {
    /// The table of the running program. It is empty until one is installed.
    pub fn installed() -> &'static Functions {
        INSTALLED.get_or_init(Functions::default)
    }

    /// Makes this the table of the running program. Only the first call has an effect.
    pub fn install(self) {
        INSTALLED.get_or_init(|| self);
    }

    /// Records the name of a `fn` item. Each item has a unique type, which identifies the item.
    pub fn add<F: 'static>(&mut self, name: &'static str, _function: &F) {
        self.names.insert(TypeId::of::<F>(), name);
    }

    /// Records one way to call the function `name`: a wrapper whose type `R` names its purpose.
    pub fn add_role<R: Any + Send + Sync>(&mut self, name: &'static str, role: R) {
        self.roles.entry(name).or_default().push(Box::new(role));
    }

    /// The name of the `fn` item whose type is `F`. Closures and function pointers have none.
    pub fn name_of<F: 'static>(&self) -> Option<&'static str> {
        let known = self.names.get(&TypeId::of::<F>()).copied();
        known.or_else(|| crate::interactive::name_function(std::any::type_name::<F>()))
    }

    /// The function `name` in the role `R`.
    pub fn role<R: Any>(&self, name: &str) -> Option<&R> {
        self.roles.get(name)?.iter().find_map(|role| role.downcast_ref())
    }
}
