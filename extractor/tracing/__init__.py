"""From a module's recorded operations to its step circuit."""
