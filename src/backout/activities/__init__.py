"""The activities. Each calls the engine, and errors are translated in one place."""
