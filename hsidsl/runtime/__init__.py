"""What generated programs import. It takes callables and settings, and never sees a spec."""
