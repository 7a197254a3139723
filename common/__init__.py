"""What every layer shares: errors, JSON, users and the bridge from blocking calls to the engine."""
