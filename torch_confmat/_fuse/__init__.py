"""`fuse`: a torchmetrics collection whose members share one count."""
