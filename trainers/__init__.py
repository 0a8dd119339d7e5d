"""The training loop, the networks, and what each task does with them."""
