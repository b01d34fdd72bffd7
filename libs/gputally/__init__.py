"""What other systems import: messages, subjects and the client."""
