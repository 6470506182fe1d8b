"""Ready-made predicates."""
