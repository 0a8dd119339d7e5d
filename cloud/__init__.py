"""Everything that talks to the outside: files, the registry and the model hub."""
