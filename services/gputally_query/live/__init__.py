"""Current availability: followed on NATS, held in memory, and streamed to clients."""
