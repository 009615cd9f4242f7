//! Typed storage for a variable between cells.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;

use super::{Codec, Metric, execute, metric};
use crate::parameter::Parameter;
use crate::value::portable::{self, Portable};
use crate::value::{self, Store, TypeWalker};

/// Holds one variable. Only the process that has defined the variable drops it.
pub struct Slot<T: 'static>(&'static RefCell<Option<T>>);

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slot<T> {}

// Slots of one type share these functions. If inlined, they would be optimised once for each use.
// `extern "C"` functions cannot unwind, so a call needs no code to drop the other variables.
#[allow(improper_ctypes_definitions)]
impl<T> Slot<T> {
    /// An empty slot, whose type is inferred from its use.
    #[inline(never)]
    pub fn empty() -> Self {
        Slot(Box::leak(Box::default()))
    }

    /// Moves the variable out, for a cell to use.
    #[inline(never)]
    pub extern "C" fn take(self) -> T {
        self.0.take().unwrap_or_else(|| unfilled())
    }

    /// Moves the variable out, if this process has it, for the cell that drops it.
    #[inline(never)]
    pub fn take_if_there(self) -> Option<T> {
        self.0.take()
    }

    /// A guard that drops the variable, for the cell that defines the variable.
    #[inline(always)]
    pub fn owner(self) -> Owner<T> {
        Owner(self)
    }

    /// Moves the variable back in. An older copy is the same variable, so it is not dropped.
    #[inline(never)]
    pub extern "C" fn put(self, value: T) {
        std::mem::forget(self.0.replace(Some(value)));
    }

    /// The value that the task gives the parameter `name`, or else `default`.
    #[inline(never)]
    pub fn parameter(self, name: &str, default: T) -> T
    where
        T: Parameter,
    {
        let Some(text) = execute::parameter(name) else { return default };
        T::parse(text).unwrap_or_else(|expected| {
            execute::abandon(format!("the parameter `{name}` is `{text}`, but must be {expected}"))
        })
    }

    /// The name of the slot's type, and whether dropping it runs any code.
    pub fn kind(self) -> (&'static str, bool) {
        (std::any::type_name::<T>(), std::mem::needs_drop::<T>())
    }

    /// Probes which traits the slot's type implements, with `M` as the marker for [`Store`].
    pub fn probe<M>(self) -> Probe<T, M> {
        Probe(self, PhantomData)
    }

    fn inspect<R>(self, inspect: impl FnOnce(&T) -> R) -> R {
        inspect(self.0.borrow().as_ref().unwrap_or_else(|| unfilled()))
    }
}

/// Drops a slot's variable where a plain program would drop it.
pub struct Owner<T: 'static>(Slot<T>);

impl<T> Drop for Owner<T> {
    #[inline(never)]
    fn drop(&mut self) {
        drop(self.0.0.take());
    }
}

fn unfilled() -> ! {
    let way_out = "a cell whose variables are used below it must run to its end";
    execute::abandon(format!("a `return` has left a variable with no value: {way_out}"))
}

/// Detects at compile time whether `T` implements a trait, without an error if `T` does not.
///
/// Each method exists only where its bound holds. Otherwise method lookup continues through `Deref`
/// to the method of the same name on [`NoTrait`].
pub struct Probe<T: 'static, M>(Slot<T>, PhantomData<M>);

impl<T: Store<M>, M: 'static> Probe<T, M> {
    /// How to store the slot.
    #[inline(never)]
    pub fn codec(&self) -> Option<Codec> {
        let slot = self.0;
        Some(Codec {
            traits: TypeWalker::of::<T, M>,
            save: Box::new(move |out| slot.inspect(|value| value::write(value, out))),
            load: Box::new(move |input| value::read(input).map(|value| slot.put(value))),
        })
    }
}

impl<T: Portable<M>, M: 'static> Probe<T, M> {
    /// How to pass the slot's content to and from Python.
    pub fn portable(&self) -> Option<Codec> {
        let slot = self.0;
        Some(Codec {
            traits: || Some(Default::default()),
            save: Box::new(move |out| portable::write(slot.inspect(T::to_object)?, out)),
            load: Box::new(move |input| {
                T::from_object(portable::read(input)?).map(|value| slot.put(value))
            }),
        })
    }
}

impl<T: Metric<M>, M> Probe<T, M> {
    /// How to read the slot as a number.
    pub fn metric(&self) -> Option<metric::Reader> {
        let slot = self.0;
        Some(Box::new(move || slot.inspect(T::number)))
    }
}

impl<T, M> Deref for Probe<T, M> {
    type Target = NoTrait;

    fn deref(&self) -> &NoTrait {
        &NoTrait
    }
}

/// The fallback methods of a [`Probe`] whose type lacks the trait.
pub struct NoTrait;

impl NoTrait {
    pub fn codec(&self) -> Option<Codec> {
        None
    }

    pub fn portable(&self) -> Option<Codec> {
        None
    }

    pub fn metric(&self) -> Option<metric::Reader> {
        None
    }
}
