"""What the tasks that label whole images share: the network, its inputs and its features."""
