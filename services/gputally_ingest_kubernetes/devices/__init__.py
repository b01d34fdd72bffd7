"""What a node's GPU resources and labels mean."""
