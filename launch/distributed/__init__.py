"""Jobs without Ray: under the `deepspeed` launcher or `torchrun`, or in the calling process."""
