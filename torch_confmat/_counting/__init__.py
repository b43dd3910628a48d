"""From a batch to counts: the input rules, the back ends and the stores. Only this layer touches samples."""
