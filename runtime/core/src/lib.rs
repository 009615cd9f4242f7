//! What every notebook's program links: values, the store and the task protocol.
