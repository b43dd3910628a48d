"""What a metric can know of the step that it counts in: the sampler's padding, the stage, the ranks and the loggers."""
