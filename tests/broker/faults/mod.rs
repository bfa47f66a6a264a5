//! The real binary when the power goes, a disk fills or fails, or clients ask too much.

mod drives;
mod full_disk;
mod limits;
mod overload;
mod permissions;
mod power;
mod producers;
mod rot;
mod volume;
