"""A predicate file for the heat solver, which makes it tell the hub how far it is."""

from synchro.predicates import summary

progress = summary(step=min)
