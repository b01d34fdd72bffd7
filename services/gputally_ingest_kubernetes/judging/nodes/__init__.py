"""The last stage: whether the scheduler would find a node for every pod."""
