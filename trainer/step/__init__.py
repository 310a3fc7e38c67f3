"""The parts of a training step that need neither ranks nor DeepSpeed: fixed shapes, passes and update."""
