//! What a notebook uses as kale::….
