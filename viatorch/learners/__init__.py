"""Critics, actors and local controllers: the TD and LMS rules."""
