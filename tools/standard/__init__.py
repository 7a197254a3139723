"""Tools that many workflows need. Each is off until it is added."""
