"""The DAG, compiling it, running it, and working with what runs leave behind."""
