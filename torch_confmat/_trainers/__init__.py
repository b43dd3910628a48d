"""The parts of the Lightning callback and of the Hugging Face adapter."""
