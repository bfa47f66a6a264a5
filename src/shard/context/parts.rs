//! How a message finds the part that it is for, on the core that receives it.
//!
//! A message names its part by type. So a part can call its twin on another core without knowing
//! the front that owns them all.

use std::any::{Any, type_name};
use std::rc::Rc;

/// Work for another core. It must not wait.
pub type Message = Box<dyn FnOnce(&Parts) + Send>;

/// The parts of one core that take messages.
#[derive(Default)]
pub struct Parts(Vec<Box<dyn Any>>);

impl Parts {
    /// Adds a part. Those added first are found soonest.
    pub(in crate::shard) fn with<P: 'static>(mut self, part: &Rc<P>) -> Self {
        assert!(self.find::<P>().is_none(), "{} is added twice", type_name::<P>());
        self.0.push(Box::new(part.clone()));
        self
    }

    pub(in crate::shard) fn get<P: 'static>(&self) -> &Rc<P> {
        self.find().unwrap_or_else(|| panic!("add {} to `Shard::run`", type_name::<P>()))
    }

    fn find<P: 'static>(&self) -> Option<&Rc<P>> {
        self.0.iter().find_map(|part| part.downcast_ref())
    }
}
