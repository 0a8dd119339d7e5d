"""One folder a task: its inputs, model, loss, scores and serving."""
