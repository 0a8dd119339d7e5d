"""A reader for each kind of source. Each says which image has which class, and decodes none."""
