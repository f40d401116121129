//! Turns a verified restride kernel into a driver's input.
