"""The decisions: fields, codec, clock bounds, state builders and predicates. No I/O and no clock."""
