"""What every service needs: settings, NATS, logs, health and shutdown."""
