//! The launcher's errors. It only prints them, so they need no type of their own.

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
