"""What the Lightning callback and distributed loops need around the metric."""
